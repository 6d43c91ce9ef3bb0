"""Loading and batching for encoders from transformers."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import logging

from latentprep.encoders.parts import offloading
from latentprep.encoders.parts.memory import free_memory, is_out_of_memory, release_memory
from latentprep.encoders.parts.weights import weight_files
from latentprep.schema.errors import SettingsError

# Padded tokens in one forward pass.
TOKEN_BUDGET = 8192
# A shorter pass saves little, since one long text is always taken whole.
_SHORTEST_PASS = 512


def load_model(model_class: Any, folder: Path, dtype: torch.dtype, device: torch.device, **options: Any) -> Any:
    """Loads straight onto the device if the model fits there, and otherwise offloads a part of it."""
    if _count_weights(folder) * dtype.itemsize + offloading.HEADROOM <= free_memory(device):
        try:
            return _from_pretrained(model_class, folder, dtype, device, options)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        release_memory()
    model = _from_pretrained(model_class, folder, dtype, torch.device("cpu"), options)
    offloading.place(model, device)
    return model


def _count_weights(folder: Path) -> int:
    count = 0
    for path in weight_files(folder):
        with safe_open(path, framework="pt") as file:
            count += sum(math.prod(file.get_slice(name).get_shape()) for name in file.keys())  # noqa: SIM118 (not a dict)
    return count


def _from_pretrained(
    model_class: Any, folder: Path, dtype: torch.dtype, device: torch.device, options: dict[str, Any]
) -> Any:
    # On a GPU, transformers would fetch kernels from the hub and run them: by default, and where config.json names one.
    os.environ["USE_HUB_KERNELS"] = "NO"
    # Its report would list every weight that we leave out on purpose.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, loading = model_class.from_pretrained(
        folder,
        dtype=dtype,
        device_map=device,
        attn_implementation="sdpa",
        use_safetensors=True,
        trust_remote_code=False,
        ignore_mismatched_sizes=True,
        output_loading_info=True,
        **options,
    )
    # transformers fills such weights with random numbers and carries on.
    if unfit := sorted([*loading["missing_keys"], *(key for key, *_ in loading["mismatched_keys"])]):
        raise SettingsError(
            f"{folder}: {len(unfit)} weights are missing or do not fit config.json, such as {unfit[0]}."
        )
    return model.eval().requires_grad_(False)


class TextEncoder:
    """The base of encoders that put several texts through a model in one pass."""

    def __init__(self, model: Any, tokens_per_pass: int) -> None:
        self.model, self.tokens_per_pass = model, tokens_per_pass

    def back_off(self) -> bool:
        """Shorter passes come first, because offloading costs more time."""
        if self.tokens_per_pass <= _SHORTEST_PASS:
            return offloading.offload_more(self.model)
        self.tokens_per_pass //= 2
        return True


class OneByOne:
    """An encoder made of a function that puts one input through a model."""

    def __init__(self, model: Any, encode: Callable[[Any], torch.Tensor]) -> None:
        self.model, self._encode = model, torch.no_grad()(encode)

    def __call__(self, inputs: Sequence[Any]) -> Iterator[tuple[int, torch.Tensor]]:
        return enumerate(self._encode(given).cpu() for given in inputs)

    def back_off(self) -> bool:
        return offloading.offload_more(self.model)


def each_text(model: Any, embed: Callable[[str], tuple[torch.Tensor, torch.Tensor]]) -> OneByOne:
    """Makes an encoder of a pipeline's function from a text to padded embeddings and their mask."""

    def unpadded(text: str) -> torch.Tensor:
        embeddings, mask = embed(text)
        return embeddings.cpu()[mask.cpu().bool()]

    return OneByOne(model, unpadded)


def similar_lengths(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Groups positions so that each group, padded, fits the budget. The longest come first, to fail early on memory."""
    order = sorted(range(len(lengths)), key=lambda position: -lengths[position])
    start = 0
    while start < len(order):
        count = max(1, budget // lengths[order[start]])
        yield order[start : start + count]
        start += count


class PaddedTextEncoder(TextEncoder):
    """Gives a model's last hidden states, unpadded, for texts that are cut off at `max_tokens`."""

    def __init__(self, model: Any, tokenizer: Any, max_tokens: int) -> None:
        super().__init__(model, TOKEN_BUDGET)
        self.tokenizer, self._max_tokens = tokenizer, max_tokens

    def __call__(self, inputs: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        token_ids = self.tokenizer(list(inputs), truncation=True, max_length=self._max_tokens).input_ids
        for group in similar_lengths([len(ids) for ids in token_ids], self.tokens_per_pass):
            sequences = [torch.tensor(token_ids[position]) for position in group]
            # Padding on the right leaves every position as it is alone. The mask hides it, so any id will do.
            ids = pad_sequence(sequences, batch_first=True).to(self.model.device)
            mask = pad_sequence([*map(torch.ones_like, sequences)], batch_first=True).to(self.model.device)
            with torch.inference_mode():
                hidden = self.model(input_ids=ids, attention_mask=mask).last_hidden_state.cpu()
            for position, states in zip(group, hidden, strict=True):
                yield position, states[: len(token_ids[position])]
