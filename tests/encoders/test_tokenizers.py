"""Every tokenizer gives what the tokenizers library makes of its tokenizer.json."""

import json
import shutil
import string

import pytest
import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import AutoTokenizer, UMT5Config, UMT5EncoderModel

from latentprep.encoders import qwen, umt5
from latentprep.encoders.catalog import QWEN, UMT5
from latentprep.encoders.hunyuan_image_3.tokens import TokenEncoder
from latentprep.encoders.trial import outputs
from latentprep.recipes import get_recipe
from latentprep.schema.errors import SettingsError

CPU = torch.device("cpu")
HUNYUAN, WAN = get_recipe("hunyuan-video-1.5"), get_recipe("wan-2.1")
RARE = "A 𩸽 on a plate"


def ids_given_to_the_model(load, checkpoint, text):
    """Without padding. The embedding layer is watched, so this is what the model really gets."""
    running, seen = load(checkpoint, torch.float32, CPU), []
    for module in running.encoder.model.modules():
        if isinstance(module, torch.nn.Embedding):
            module.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    (states,) = outputs(running, [text])
    return seen[0][0].tolist(), len(states)


def assert_both_get(spec, checkpoint, text, expected, cropped=0):
    for load in (spec.load, spec.load_reference):
        ids, kept = ids_given_to_the_model(load, checkpoint, text)
        assert ids[: cropped + kept] == expected


def leave_only_tokenizer_json(folder):
    for path in folder.iterdir():
        if path.name != "tokenizer.json":
            path.unlink()


def write_like_umt5(folder, byte_fallback=True):
    """UMT5's first four ids, under the class name that its tokenizer_config.json gives."""
    pieces = ["<pad>", "</s>", "<s>", "<unk>", "▁", *string.ascii_letters, *(f"<0x{n:02X}>" for n in range(256))]
    tokenizer = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=3, byte_fallback=byte_fallback))
    tokenizer.add_special_tokens(pieces[:4])
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    folder.mkdir(exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    names = {"pad_token": "<pad>", "eos_token": "</s>", "bos_token": "<s>", "unk_token": "<unk>"}
    config = {"tokenizer_class": "T5Tokenizer", "extra_ids": 0, "add_bos_token": True, **names}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.fixture
def own(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "own")


@pytest.mark.parametrize(("byte_fallback", "alone"), [(True, False), (False, False), (True, True)])
def test_umt5_gets_a_rare_character_as_its_file_says(tmp_path, byte_fallback, alone):
    expected = write_like_umt5(tmp_path / "tokenizer", byte_fallback).encode(RARE).ids
    assert 2 in AutoTokenizer.from_pretrained(tmp_path / "tokenizer")(RARE).input_ids[1:]  # the trap: <s>
    assert (2 in expected, 3 in expected) == (False, not byte_fallback)
    if alone:
        leave_only_tokenizer_json(tmp_path / "tokenizer")
    config = UMT5Config(vocab_size=320, d_model=8, d_ff=8, d_kv=4, num_heads=2, num_layers=1)
    UMT5EncoderModel(config).save_pretrained(tmp_path / "text_encoder")
    assert_both_get(WAN.encoder("umt5"), tmp_path, RARE, expected)
    assert list(umt5.count_tokens(tmp_path, [RARE], **UMT5.parameters)) == [len(expected)]


@pytest.mark.parametrize("alone", [False, True])
def test_qwen_gets_the_chat_as_its_file_says(own, alone):
    file, caption = own / "tokenizer/tokenizer.json", "A CAFÉ at Night"
    # transformers' own class for Qwen would put its usual normalizer in the place of this one.
    file.write_text(json.dumps(json.loads(file.read_text()) | {"normalizer": {"type": "Lowercase"}}))
    if alone:
        leave_only_tokenizer_json(file.parent)
    prefix = f"<|im_start|>system\n{qwen.HUNYUAN_VIDEO_PROMPT}<|im_end|>\n<|im_start|>user\n"
    tokenizer = Tokenizer.from_file(str(file))
    expected = tokenizer.encode(f"{prefix}{caption}<|im_end|>\n<|im_start|>assistant\n").ids
    cropped = len(tokenizer.encode(prefix).ids)
    assert_both_get(HUNYUAN.encoder("qwen"), own, caption, expected, cropped)
    assert list(qwen.count_tokens(own, [caption], **QWEN.parameters)) == [len(expected) - cropped]


def test_byt5_gets_bytes_unless_it_has_a_file_that_says_otherwise(own):
    text = 'Text "𩸽". '
    assert_both_get(HUNYUAN.encoder("byt5"), own, text, [*(byte + 3 for byte in text.encode()), 1])
    expected = write_like_umt5(own / "tokenizer_2").encode(text).ids
    assert_both_get(HUNYUAN.encoder("byt5"), own, text, expected)


def test_hunyuan_image_gets_a_text_as_its_file_says(tiny_checkpoints, tmp_path):
    settings = json.loads((tiny_checkpoints("hunyuan-image-3") / "tokenizer.json").read_text())
    (file := tmp_path / "tokenizer.json").write_text(json.dumps(settings | {"normalizer": {"type": "Lowercase"}}))
    found = TokenEncoder(tmp_path, torch.float32, CPU)._ids(RARE)
    assert found == Tokenizer.from_file(str(file)).encode(RARE).ids == list(RARE.lower().encode())


def test_a_tokenizer_that_is_not_qwens_gets_no_chat_template(own):
    write_like_umt5(own / "tokenizer")
    (own / "tokenizer/chat_template.jinja").unlink()
    with pytest.raises(SettingsError, match="neither a chat template nor"):
        qwen.chat_tokenizer(own)


def test_a_damaged_or_absent_file_is_refused(tmp_path):
    write_like_umt5(tmp_path / "tokenizer")
    (tmp_path / "tokenizer/tokenizer.json").write_text("{}")
    with pytest.raises(SettingsError, match="cannot be read"):
        umt5.umt5_tokenizer(tmp_path)
    (tmp_path / "tokenizer/tokenizer.json").rename(tmp_path / "tokenizer/spiece.model")
    with pytest.raises(SettingsError, match=r"Copy it again, with tokenizer\.json"):
        umt5.umt5_tokenizer(tmp_path)
