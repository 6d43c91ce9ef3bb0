"""torch.compile for small pointwise functions, which also run as they are."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import _dynamo

WORTH_COMPILING = 128  # channels; a narrower model is a toy
_VARIANTS = 64  # of one function, past which PyTorch quietly stops compiling it


class Fuser:
    """Calls functions compiled, until the compiler fails or `enabled` is turned off."""

    def __init__(self, enabled: bool) -> None:
        self.enabled = enabled
        self._compiled: dict[Callable[..., Any], Callable[..., Any]] = {}

    def __call__(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.enabled:
            return function(*arguments)
        if function not in self._compiled:
            # Dynamic, so that one kernel serves every layer and every bucket.
            self._compiled[function] = torch.compile(function, dynamic=True)
        try:
            with _dynamo.config.patch(recompile_limit=_VARIANTS):
                return self._compiled[function](*arguments)
        except _dynamo.exc.TorchDynamoException as error:
            if isinstance(error.__context__, torch.OutOfMemoryError):
                raise error.__context__ from None
            reason = str(error).partition("\n")[0]
            warnings.warn(f"torch.compile failed, so the encoder is slower. It needs g++. ({reason})", stacklevel=1)
            self.enabled = False
            return function(*arguments)
