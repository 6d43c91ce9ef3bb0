"""Finds the language model in a checkpoint that has it beside a head or a vision tower."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig

# What may stand before the names of its weights.
LANGUAGE_MODEL_PREFIX = r"^(model\.language_model|language_model\.model|language_model|model)\."


def language_config(folder: Path) -> Any:
    return AutoConfig.from_pretrained(folder, trust_remote_code=False).get_text_config()
