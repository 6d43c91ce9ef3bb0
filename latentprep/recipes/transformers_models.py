"""Loading and batching for encoders from transformers."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoTokenizer
from transformers.utils import logging

from latentprep.errors import SettingsError
from latentprep.recipes.spec import Encoder

# Padded tokens in one forward pass.
TOKEN_BUDGET = 8192


def load_tokenizer(folder: Path) -> Any:
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # transformers would carry on with a blank vocabulary, and the reference code would agree with what that gives.
    names = sorted(tokenizer.vocab_files_names.values())
    if names and not any((folder / name).exists() for name in names):
        raise SettingsError(f"{folder} has no vocabulary. Copy it again, with {' or '.join(names)}.")
    return tokenizer


def load_model(model_class: Any, folder: Path, dtype: torch.dtype, device: torch.device, **options: Any) -> Any:
    # Its report would list every weight that we leave out on purpose.
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    model, loading = model_class.from_pretrained(
        folder,
        dtype=dtype,
        device_map=device,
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
    return model.eval()


def similar_lengths(lengths: Sequence[int], budget: int) -> Iterator[list[int]]:
    """Positions in groups whose padded size fits the budget. Longest first, so that a lack of memory shows at once."""
    order = sorted(range(len(lengths)), key=lambda position: -lengths[position])
    start = 0
    while start < len(order):
        count = max(1, budget // lengths[order[start]])
        yield order[start : start + count]
        start += count


def last_hidden_states(model: Any, token_ids: Sequence[list[int]]) -> Iterator[tuple[int, torch.Tensor]]:
    """Each sequence's position and its unpadded [tokens, width] output."""
    for group in similar_lengths([len(ids) for ids in token_ids], TOKEN_BUDGET):
        sequences = [torch.tensor(token_ids[position]) for position in group]
        # Padding on the right leaves every position as it is alone. The mask hides it, so any id will do.
        ids = pad_sequence(sequences, batch_first=True).to(model.device)
        mask = pad_sequence([torch.ones_like(sequence) for sequence in sequences], batch_first=True).to(model.device)
        with torch.inference_mode():
            hidden = model(input_ids=ids, attention_mask=mask).last_hidden_state.cpu()
        for position, states in zip(group, hidden, strict=True):
            yield position, states[: len(token_ids[position])]


def each_text(embed: Any) -> Encoder:
    """A pipeline's function from a text to padded embeddings and their mask, as an encoder."""

    @torch.no_grad()
    def unpadded(text: str) -> torch.Tensor:
        embeddings, mask = embed(text)
        kept: torch.Tensor = embeddings[mask.bool()].cpu()
        return kept

    return lambda texts: enumerate(map(unpadded, texts))
