"""Loading and batching for encoders from transformers."""

import math
import os
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from safetensors import safe_open
from torch.nn.utils.rnn import pad_sequence
from torch.utils._pytree import tree_map
from transformers.utils import logging

from latentprep.encoders.files import DIFFUSERS_WEIGHTS, read_json
from latentprep.encoders.language_models import LANGUAGE_MODEL_PREFIX, language_config
from latentprep.encoders.parts import offloading
from latentprep.encoders.parts.batching import Frames, batches_of_one_size
from latentprep.encoders.parts.memory import free_memory, is_out_of_memory, release_memory
from latentprep.encoders.parts.weights import weight_files
from latentprep.encoders.single_files.loading import single_file_in
from latentprep.schema.errors import SettingsError

# Padded tokens in one forward pass.
TOKEN_BUDGET = 8192
# A shorter pass saves little, since one long text is always taken whole.
_SHORTEST_PASS = 512
_LEAST_FILLED = 0.75  # of its place in a pass; a shorter text waits for the next
_PICTURES_PER_PASS = 16


def load_model(
    model_class: Any, folder: Path, dtype: torch.dtype, device: torch.device, config: Any = None, **options: Any
) -> Any:
    """Loads straight onto the device if the model fits there, and otherwise offloads a part of it."""
    if (single_file := single_file_in(folder, dtype)) is None:
        count = _count_weights(folder)
        options |= {"use_safetensors": True}
    else:
        count, config = (
            sum(map(torch.numel, single_file.values())),
            config or model_class.config_class.from_pretrained(folder),
        )
        options |= {"state_dict": single_file}
    load = partial(_from_pretrained, model_class, folder, dtype=dtype, config=config, **options)
    if count * dtype.itemsize + offloading.HEADROOM <= free_memory(device):
        try:
            return load(device_map=device)
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        release_memory()
    model = load(device_map=torch.device("cpu"))
    offloading.place(model, device)
    return model


def load_language_model(folder: Path, dtype: torch.dtype, device: torch.device, unused_blocks: int = 0) -> Any:
    """Loads a decoder without its head or vision tower. Without its last blocks, it has no final norm either."""
    config = language_config(folder)
    if config.is_encoder_decoder or not hasattr(config, "rope_parameters"):
        raise SettingsError(f"{folder} holds a {config.model_type} model, which is not the recipe's text encoder.")
    config.num_hidden_layers -= unused_blocks
    if getattr(config, "layer_types", None):
        config.layer_types = config.layer_types[: config.num_hidden_layers]
    renaming = {LANGUAGE_MODEL_PREFIX: ""}
    model = load_model(transformers.MODEL_MAPPING[type(config)], folder, dtype, device, config, key_mapping=renaming)
    if unused_blocks:
        model.norm = torch.nn.Identity()
    return model


def _count_weights(folder: Path) -> int:
    count = 0
    for path in weight_files(folder):
        if path.name.startswith(DIFFUSERS_WEIGHTS):
            continue
        with safe_open(path, framework="pt") as file:
            weights = [file.get_slice(name) for name in file.keys()]  # noqa: SIM118 (not a dict)
        # Unless the config tells it of them, transformers drops such weights' factors, and gives nonsense.
        is_fp8 = any(weight.get_dtype().startswith("F8") for weight in weights)
        if is_fp8 and "quantization_config" not in read_json(folder / "config.json"):
            raise SettingsError(f"{path} is in fp8. Name it in `checkpoint` as its encoder's single file.")
        count += sum(math.prod(weight.get_shape()) for weight in weights)
    return count


def _from_pretrained(model_class: Any, folder: Path, **options: Any) -> Any:
    # On a GPU, transformers would fetch kernels from the hub and run them: by default, and where config.json names one.
    os.environ["USE_HUB_KERNELS"] = "NO"
    # Its report would list every weight that we leave out on purpose.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, loading = model_class.from_pretrained(
        None if "state_dict" in options else folder,
        attn_implementation="sdpa",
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

    def __init__(self, model: Any, encode: Callable[[Any], Any]) -> None:
        self.model, self._encode = model, torch.no_grad()(encode)

    def __call__(self, inputs: Sequence[Any]) -> Iterator[tuple[int, Any]]:
        return enumerate(tree_map(lambda tensor: tensor.cpu(), self._encode(given)) for given in inputs)

    def back_off(self) -> bool:
        return offloading.offload_more(self.model)


class InBatches:
    """An encoder made of a function that puts first frames of one size, as [N, H, W, 3], through a model."""

    def __init__(
        self, model: Any, encode: Callable[[Frames], torch.Tensor], batch_size: Callable[[Frames], int]
    ) -> None:
        self.model, self._encode, self._batch_size = model, torch.no_grad()(encode), batch_size
        self._largest_batch = self._last_batch = 64

    def __call__(self, inputs: Sequence[Frames]) -> Iterator[tuple[int, torch.Tensor]]:
        for positions in batches_of_one_size(inputs, lambda clip: min(self._batch_size(clip), self._largest_batch)):
            self._last_batch = len(positions)
            results = self._encode(np.stack([inputs[position][0] for position in positions])).cpu()
            yield from zip(positions, results, strict=True)

    def back_off(self) -> bool:
        """Smaller batches come first, because offloading costs more time."""
        if self._last_batch == 1:
            return offloading.offload_more(self.model)
        self._largest_batch = self._last_batch = self._last_batch // 2
        return True


def each_text(model: Any, embed: Callable[[str], tuple[torch.Tensor, torch.Tensor]]) -> OneByOne:
    """Makes an encoder of a pipeline's function from a text to padded embeddings and their mask."""

    def unpadded(text: str) -> torch.Tensor:
        embeddings, mask = embed(text)
        return embeddings.cpu()[mask.cpu().bool()]

    return OneByOne(model, unpadded)


def first_frame_encoder(model: Any, processor: Any) -> InBatches:
    """Makes an encoder that gives a vision model's last hidden state for a clip's first frame."""

    def encode(frames: Frames) -> torch.Tensor:
        pixels = processor([*map(Image.fromarray, frames)], return_tensors="pt").pixel_values
        hidden: torch.Tensor = model(pixels.to(model.device, model.dtype)).last_hidden_state
        return hidden

    return InBatches(model, encode, lambda clip: _PICTURES_PER_PASS)


def similar_lengths(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Groups positions so that each group, padded, fits the budget. The longest come first, to fail early on memory."""
    order = sorted(range(len(lengths)), key=lambda position: -lengths[position])
    start = 0
    while start < len(order):
        longest = lengths[order[start]]
        fitting = order[start : start + max(1, budget // longest)]
        group = [position for position in fitting if lengths[position] >= _LEAST_FILLED * longest]
        yield group
        start += len(group)


def _padded_passes(
    token_ids: Sequence[list[int]], budget: int, device: torch.device
) -> Iterator[tuple[list[int], dict[str, torch.Tensor]]]:
    """Yields the positions of the texts in each pass, and a model's arguments for them."""
    for group in similar_lengths([len(ids) for ids in token_ids], budget):
        sequences = [torch.tensor(token_ids[position]) for position in group]
        # Padding on the right leaves every position as it is alone. The mask hides it, so any id will do.
        ids = pad_sequence(sequences, batch_first=True).to(device)
        mask = pad_sequence([*map(torch.ones_like, sequences)], batch_first=True).to(device)
        yield group, {"input_ids": ids, "attention_mask": mask}


class PaddedTextEncoder(TextEncoder):
    """Gives a model's last hidden states, unpadded, for texts that are cut off at `max_tokens`."""

    def __init__(self, model: Any, tokenizer: Any, max_tokens: int) -> None:
        super().__init__(model, TOKEN_BUDGET)
        self.tokenizer, self._max_tokens = tokenizer, max_tokens

    def __call__(self, inputs: Sequence[str]) -> Iterator[tuple[int, torch.Tensor]]:
        token_ids = self.tokenizer(list(inputs), truncation=True, max_length=self._max_tokens).input_ids
        for group, batch in _padded_passes(token_ids, self.tokens_per_pass, self.model.device):
            with torch.inference_mode():
                hidden = self.model(**batch).last_hidden_state.cpu()
            for position, states in zip(group, hidden, strict=True):
                yield position, states[: len(token_ids[position])]
