"""Loads a tokenizer as its own tokenizer.json describes it.

transformers' model-specific classes keep only that file's vocabulary, and build the rest from their own defaults. For
UMT5 they turn every rare character into `<s>`.
"""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, PreTrainedTokenizerFast

from latentprep.schema.errors import SettingsError

TOKENIZER_FILE = "tokenizer.json"


def load_tokenizer(folder: Path) -> Any:
    return _as_written(folder) if (folder / TOKENIZER_FILE).exists() else _by_its_class(folder)


def _as_written(folder: Path) -> Any:
    try:
        tokenizer = PreTrainedTokenizerFast.from_pretrained(folder, padding_side="right", truncation_side="right")
    except Exception as error:  # the tokenizers library raises nothing narrower
        raise SettingsError(f"The tokenizer in {folder} cannot be read: {error}. Copy it again.") from error
    if tokenizer.pad_token is None:  # The references pad. Their masks hide it, so any token will do.
        tokenizer.pad_token = tokenizer.convert_ids_to_tokens(0)
    return tokenizer


def _by_its_class(folder: Path) -> Any:
    """ByT5's has no file at all, since its tokens are bytes, and Qwen's may come as vocab.json and merges.txt."""
    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # transformers would carry on with a blank vocabulary, and the reference code would agree with what that gives.
    names = sorted(tokenizer.vocab_files_names.values())
    if names and not any((folder / name).exists() for name in names):
        raise SettingsError(f"{folder} has no vocabulary. Copy it again, with {' or '.join(names)}.")
    return tokenizer
