"""The text paths on trained weights and real tokenizers. These two models are small stand-ins of the same kinds."""

from pathlib import Path

import pytest
import torch
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

import latentprep
from latentprep.encoders.catalog import HUNYUAN_VIDEO_PROMPT
from latentprep.encoders.parts.tokenizing import load_tokenizer
from latentprep.recipes import HUNYUAN_VIDEO
from tests.support import reference

pytestmark = pytest.mark.services


def load(name, repo, folder):
    spec = HUNYUAN_VIDEO.encoder(name)
    snapshot = snapshot_download(
        repo, allow_patterns=["*.json", "*.safetensors", "*.txt", "*.model"], ignore_patterns="*/*"
    )
    for part in spec.files.folders:
        (folder / part).symlink_to(snapshot)
    return spec.load(folder, torch.float32, torch.device("cpu"))


def test_qwen_path_matches_diffusers_on_a_trained_chat_model(tmp_path):
    captions = [reference.CAPTIONS[index] for index in (0, 3, 4, 5)]  # the reference pads each to 1,000 tokens
    found = dict(load("qwen", "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path)(captions))
    prefix = f"<|im_start|>system\n{HUNYUAN_VIDEO_PROMPT}<|im_end|>\n<|im_start|>user\n"
    # AutoTokenizer would drop this tokenizer.json's rule for digits, and give the prompt 100 tokens in place of 95.
    tokenizer = PreTrainedTokenizerFast.from_pretrained(tmp_path / "tokenizer")
    crop = len(tokenizer(prefix).input_ids)
    errors = [reference.error(found[i], reference.qwen(tmp_path, c, crop, tokenizer)) for i, c in enumerate(captions)]
    print("largest error", max(errors))
    assert max(errors) < 1e-4


@pytest.mark.parametrize("repo", ["HuggingFaceTB/SmolLM2-135M-Instruct", "google-t5/t5-small"])
def test_a_real_tokenizer_gives_what_its_file_says(repo):
    folder = Path(snapshot_download(repo, allow_patterns=["*.json"], ignore_patterns="*/*"))
    texts = [*reference.CAPTIONS, "A 𩸽  in 2024."]
    expected = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
    assert load_tokenizer(folder)(texts).input_ids == [each.ids for each in expected]


def test_byt5_path_matches_diffusers_on_a_trained_t5(tmp_path):
    captions = [caption for caption in reference.CAPTIONS if latentprep.glyph_text(caption)]
    found = dict(load("byt5", "google-t5/t5-small", tmp_path)([latentprep.glyph_text(c) for c in captions]))
    errors = [reference.error(found[i], reference.byt5(tmp_path, caption)) for i, caption in enumerate(captions)]
    print("largest error", max(errors))
    assert max(errors) < 1e-4
