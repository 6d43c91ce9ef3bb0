"""What happens round every encoder and reference: it backs off when memory runs out, and TF32 is on or off."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

import torch

from latentprep.encoders.parts.memory import free_memory, is_out_of_memory, release_memory
from latentprep.schema.errors import LatentprepError, PassingFault, SettingsError


class Encoder(Protocol):
    def __call__(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        """Yields each input's position and its result, in any order, as soon as it is done.

        A result is a tensor on the CPU, a mapping of them by column if there are several outputs, or a Rejected.
        An encoder that compiles parts of itself does so through a Fuser, in the attribute `fuse`. One that can do
        with less memory has a method `back_off`, which takes the next step and gives False when none is left.
        """


class Running:
    """An encoder that is loaded on a device. When memory runs out, it asks for less and does the inputs that are left.

    Unless `tf32` is set, float32 is exact. By default cuDNN rounds a convolution's inputs to 10-bit mantissas.
    """

    def __init__(
        self, name: str, least_memory: int, load: Callable[[], Encoder], device: torch.device, tf32: bool
    ) -> None:
        self._name, self._least_memory, self._device, self._tf32 = name, least_memory, device, tf32
        self.encoder = self._load(load)

    def __call__(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        left = dict(enumerate(inputs))
        while left:
            positions = list(left)
            try:
                for index, output in self._outputs(list(left.values())):
                    del left[positions[index]]
                    yield positions[index], output
                return
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            release_memory()
            if not self.back_off():
                raise self._too_little_memory(_doing(next(iter(left.values()))))

    def back_off(self) -> bool:
        """Has the encoder use less memory from now on. Gives False if it cannot."""
        return hasattr(self.encoder, "back_off") and bool(self.encoder.back_off())

    def _outputs(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        outputs = self.encoder(inputs)
        while True:
            with self._arithmetic():
                output = next(outputs, None)
            if output is None:
                return
            yield output

    def _arithmetic(self) -> AbstractContextManager[None]:
        """The flag is global, so it must not stay set while the caller has control."""
        return torch.backends.cudnn.flags(enabled=True, allow_tf32=self._tf32)

    def _load(self, load: Callable[[], Encoder]) -> Encoder:
        """The second try has the memory that an earlier model of this process may have held on to."""
        for _ in range(2):
            try:
                with self._arithmetic():  # a VAE chooses its kernels by it
                    return load()
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            release_memory()
        raise self._too_little_memory("to load")

    def _too_little_memory(self, doing: str) -> LatentprepError:
        name, needed = self._name, self._least_memory
        message = f"{self._device} has too little free memory for {name} {doing}. "
        message += f"It needs about {needed / 1e9:.1f} GB at the recipe's default size and precision"
        cures = f"use a larger GPU or smaller inputs, or set `device: {{{name}: cpu}}`."
        if self._device.type != "cuda":
            return PassingFault(f"{message}.")
        total, ours = torch.cuda.mem_get_info(self._device)[1], torch.cuda.memory_allocated(self._device)
        if total < needed:
            return SettingsError(f"{message}, and the GPU has {total / 1e9:.1f} GB. So {cures}")
        available = free_memory(self._device) + ours
        return PassingFault(f"{message}, and can have {available / 1e9:.1f} of {total / 1e9:.1f} GB. Free it, {cures}")


def _doing(given: Any) -> str:
    if isinstance(given, str):
        return "to encode a text"
    if given.ndim == 2:
        return "to encode a sound"
    _, height, width, _ = given.shape
    return f"to encode {width}x{height}"
