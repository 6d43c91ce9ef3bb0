"""golden.json holds outputs of Tencent's own code, and for the distilled case of vllm-omni's. See its `about`."""

import hashlib
import json
import math
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from tokenizers import Tokenizer

import latentprep
from latentprep.encoders.hunyuan_image_3 import reference, sizes, template, vae
from latentprep.formats.hunyuan_image_3 import attention, schema
from latentprep.media.windows import nearest_size
from latentprep.recipes import hunyuan_image_3 as planner
from latentprep.recipes.tiny import hunyuan_image_3 as tiny
from latentprep.schema.errors import Rejected
from tests.support.image_project import write_image, write_lines
from tests.support.image_rows import RowMaker, variant

GOLDEN = json.loads(Path(__file__).with_name("golden.json").read_bytes())
CASES = {case["name"]: case for case in GOLDEN["cases"]}
REJECTED = {"t2ti_untagged_cot_BASE_ONLY": "bad_reasoning", "t2i_special_tokens_in_prompt": "special_token"}


def maker_for(inputs, checkpoint, tmp_path):
    folder = variant(checkpoint, tmp_path / "checkpoint", **inputs)
    return RowMaker(folder, tmp_path, template=inputs["template"], drop_think=inputs["drop_think"])


def arguments_of(inputs):
    draws, sees = inputs["mode"] == "gen_image", bool(inputs["cond_images_wh"])
    task = ("it2i" if sees else "t2ti" if inputs["cot_text"] else "t2i") if draws else "i2t" if sees else "t2t"
    details = {
        "reasoning": inputs["cot_text"],
        "system_prompt": inputs["system_prompt"],
        "bot_task": inputs["bot_task"],
    }
    target = inputs["target_hw"][::-1] if draws else None
    return {
        "task": task,
        "prompt": inputs["prompt"],
        "target": target,
        "conditions": inputs["cond_images_wh"],
    } | details


def sha256(tensor):
    return hashlib.sha256(tensor.numpy().astype("<i4").tobytes()).hexdigest()


def runs(mask):
    return torch.nn.functional.pad(mask.int(), (1, 1)).diff().nonzero().view(-1, 2).tolist()


def assert_golden(rows, cfg_factor, golden_rows):
    batch = latentprep.collate(rows, cfg_factor=cfg_factor, kv_cache=True)
    assert len(batch["input_ids"]) == len(golden_rows) == len(rows) * cfg_factor
    for n, golden in enumerate(golden_rows):
        sample, length = n % len(rows), golden["length"]
        assert sha256(batch["input_ids"][n]) == golden["token_ids_sha256"]
        assert batch["position_ids"][n].tolist() == list(range(length))
        for name in ("gen_image_mask", "cond_vae_image_mask", "cond_vit_image_mask"):
            assert (None if batch[name] is None else runs(batch[name][n])) == golden[name]
        for name in (
            "real_pos",
            *(f"{kind}_scatter_index" for kind in ("gen_timestep", "cond_timestep", "guidance", "timestep_r")),
        ):
            assert (None if batch[name] is None else batch[name][n].tolist()) == golden[
                name.replace("step_r", "steps_r")
            ]
        for ours, theirs in [("joint_spans", "joint_image_slices"), ("gen_spans", "gen_image_slices")]:
            found = batch["kv_cache"][ours]
            assert ([] if found is None else found[sample].tolist()) == golden[theirs]

        mask = batch["attention_mask"][n, 0]
        visible = mask.sum(1, dtype=torch.int32)
        assert mask.equal(torch.arange(length) < visible[:, None])
        assert sha256(visible) == golden["attention_visible_keys_sha256"]

        spans = schema.spans_of(rows[sample], length)
        assert [list(s[1:]) for s in spans if s.height] == [list(grid.values()) for grid in golden["rope_grids"]]
        assert sha256(attention.positions(spans, length)) == golden["pos_yx_sha256"]
        rope = golden["rope_sample"]
        found = batch["rope_cache"][n, :, rope["index"], rope["channels"]]
        torch.testing.assert_close(found, torch.tensor([rope["cos"], rope["sin"]]), atol=2e-3, rtol=0)
    return batch


@pytest.mark.parametrize("name", [name for name in CASES if name not in REJECTED])
def test_each_case_matches(name, image_checkpoint, tmp_path):
    case = CASES[name]
    make, given = maker_for(case["inputs"], image_checkpoint, tmp_path), arguments_of(case["inputs"])
    batch = assert_golden([make(**given)], case["inputs"]["cfg_factor"], case["rows"])
    turn = template.Turn.model_validate_json(make.planner.inputs(make.sample(**given), {})["tokens"])
    texts = [piece.text for piece in template.pieces(turn) if isinstance(piece, template.Text) and piece.text]
    assert texts == [section["text"] for section in case["rows"][0]["sections"] if section.get("text")]
    for n, geometry in enumerate(case["cond_geometry"]):
        assert batch["cond_vae"]["latents"][0][n].shape == (8, geometry["vae"]["token_h"], geometry["vae"]["token_w"])
        assert batch["cond_vit"]["spatial_shapes"][0, n].tolist() == [
            geometry["vit"]["token_h"],
            geometry["vit"]["token_w"],
        ]


@pytest.mark.parametrize("name", REJECTED)
def test_a_doubtful_case_is_rejected_although_its_layout_would_match(name, image_checkpoint, tmp_path, monkeypatch):
    inputs = CASES[name]["inputs"]
    make = maker_for(inputs, image_checkpoint, tmp_path)
    with pytest.raises(Rejected) as caught:
        make(**arguments_of(inputs))
    assert caught.value.reason == REJECTED[name]
    monkeypatch.setattr(planner.ImagePlanner, "_require_plain_text", lambda *_: None)
    assert_golden([make(**arguments_of(inputs))], inputs["cfg_factor"], CASES[name]["rows"])


@pytest.mark.parametrize("golden", GOLDEN["batches"], ids=lambda golden: golden["name"])
def test_each_batch_matches(golden, image_checkpoint, tmp_path):
    make = maker_for(golden["inputs"][0], image_checkpoint, tmp_path)
    rows = [make(**arguments_of(inputs)) for inputs in golden["inputs"]]
    assert_golden(rows, golden["inputs"][0]["cfg_factor"], golden["rows"])


def test_a_batch_matches_after_a_whole_run(project):
    golden = GOLDEN["batches"][-1]
    write_image(project.source / "thin.png", (100, 400))
    lines = [
        {"task": "it2i", "prompt": inputs["prompt"], "image": "square.png", "cond_images": [name]}
        for inputs, name in zip(golden["inputs"], ["wide.png", "thin.png"], strict=True)
    ]
    write_lines(project, lines).run()
    assert_golden(list(project.rows().values()), 2, golden["rows"])


def test_three_prompts_give_three_three_and_six_rows(image_checkpoint, tmp_path):
    make, bug = maker_for(CASES["t2t_instruct"]["inputs"], image_checkpoint, tmp_path), GOLDEN["one_row_bug"]
    shapes = []
    for result in bug["results"]:
        task, target = ("t2i", (1024, 1024)) if result["mode"] == "gen_image" else ("t2t", None)
        batch = latentprep.collate([make(task, p, target) for p in bug["prompts"]], cfg_factor=result["cfg_factor"])
        shapes.append(list(batch["input_ids"].shape))
    assert shapes == [result["shape"]["sglang"] for result in bug["results"]] == [[3, 67], [3, 4172], [6, 4172]]


@pytest.mark.services
@pytest.mark.parametrize("case", GOLDEN["gpt2_cases"], ids=lambda case: case["name"])
def test_pieces_are_tokenised_apart_with_a_real_bpe(case, image_checkpoint, tmp_path):
    from huggingface_hub import hf_hub_download

    inputs = case["inputs"]
    folder = variant(image_checkpoint, tmp_path / "checkpoint", **inputs)
    tokenizer = Tokenizer.from_file(hf_hub_download("openai-community/gpt2", "tokenizer.json"))
    tokenizer.add_special_tokens(GOLDEN["about"]["tokenizer"]["special_tokens"])
    tokenizer.save(str(folder / "tokenizer.json"))
    row = RowMaker(folder, tmp_path, template=inputs["template"])(**arguments_of(inputs))
    expected = [[token for token, count in runs for _ in range(count)] for runs in case["rows_id_count"]]
    assert latentprep.collate([row], cfg_factor=inputs["cfg_factor"])["input_ids"].tolist() == expected


def test_the_tiny_vocabulary_is_the_golden_one(image_checkpoint):
    tokenizer, special = (
        Tokenizer.from_file(str(image_checkpoint / "tokenizer.json")),
        GOLDEN["about"]["tokenizer"]["special_tokens"],
    )
    text = "".join(map(chr, range(0x250))) + "画🐱"
    assert tokenizer.encode(text + "".join(special)).ids == [*text.encode(), *range(256, 256 + len(special))]


def test_buckets_and_grids_match():
    for name, table in GOLDEN["buckets_hw"].items():
        assert [[h, w] for w, h in sizes.buckets(int(name.partition("_")[0]), "extra" in name)] == table
    for golden in GOLDEN["geometry"]:
        tables = sizes.buckets(1024, False), sizes.buckets(1024, True)
        ratios = [table.index(nearest_size(table, *golden["wh"])) for table in tables]
        assert ratios == [golden["ratio_index_33"], golden["ratio_index_37"]]
        assert list(sizes.vit_grid(*golden["wh"], 1024)) == golden["vit_grid_hw"]


def golden_weight(key, shape):
    z = np.random.RandomState(zlib.crc32(key.encode())).standard_normal(shape)
    return torch.tensor(z / math.prod(shape[1:]) ** 0.5 if z.ndim > 1 else key.endswith("weight") + z / 10).float()


@pytest.mark.parametrize("encoder", [vae.ImageVae, reference.PlainVae])
def test_the_vaes_outputs_match(encoder, tmp_path):
    golden = GOLDEN["encoders"]["vae"]
    assert {key: list(shape) for key, shape in tiny._vae_shapes(golden["config"])} == golden["keys"]
    save_file({key: golden_weight(key, shape) for key, shape in golden["keys"].items()}, tmp_path / "a.safetensors")
    weight_map = dict.fromkeys(golden["keys"], "a.safetensors") | {"lm_head.weight": "never-opened.safetensors"}
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))
    image = torch.tensor(np.random.RandomState(0).uniform(-1, 1, (3, 32, 48))).float()
    found = encoder(tmp_path, torch.float32, torch.device("cpu")).encode(image)
    torch.testing.assert_close(found, torch.tensor([golden["mean"], golden["logvar"]]), atol=1e-4, rtol=0)
