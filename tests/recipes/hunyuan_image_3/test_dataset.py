import csv
import json
import math
import re
import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from transformers import Siglip2ImageProcessorPil

import latentprep
from latentprep.encoders.hunyuan_image_3 import reference
from latentprep.formats.hunyuan_image_3 import collator
from latentprep.schema.errors import SettingsError
from latentprep.store import shards
from latentprep.upkeep import Policy
from latentprep.upkeep.cleanup import cleanup
from latentprep.upkeep.diff import diff
from tests.support import hub
from tests.support.image_project import FIVE_TASKS, write_image, write_lines
from tests.support.image_rows import edit_json
from tests.support.project import tensor_of

pytestmark = pytest.mark.quick_models


def text_of(row):
    return bytes(token for token in tensor_of(row, "input_ids").tolist() if token < 256).decode()


def test_each_change_does_only_its_own_work(project, calls):
    assert project.run().buckets == {
        "t2t": 2,
        "i2t-1cond": 1,
        "t2i-256x256": 1,
        "t2ti-128x512": 1,
        "it2i-2cond-256x256": 2,
    }
    assert calls.take() == {"vae": 3, "vit": 3, "tokens": 7}  # a target and a condition share their posterior
    assert (project.run().changed, calls.take()) == (False, {})

    lines = [*FIVE_TASKS[:-1], FIVE_TASKS[-1] | {"prompt": "Swap them"}]
    write_lines(project, lines).run()
    assert calls.take() == {"tokens": 1}

    write_image(project.source / "wide.png", (640, 480), seed="another")
    project.run()
    assert calls.take() == {"vae": 1, "vit": 1}
    assert diff(project.versions, project.versions.get(2), project.versions.get(3)).changed["square.png@0#1"] == [
        "vae.0",
        "vit.0",
    ]

    (project.source / "tall.png").rename(project.source / "moved.png")
    write_lines(project, json.loads(json.dumps(lines).replace("tall.png", "moved.png"))).run()
    assert (calls.take(), project.rows()["square.png@0#1"]["cond_images"]) == ({}, ["wide.png", "moved.png"])

    project.set(options={"template": "pretrain"}, storage_dtype="bfloat16").run(kind="backfill")
    assert (calls.take(), text_of(project.rows()["square.png@0#0"])) == ({"tokens": 7}, "A cat")

    edit_json(project.own_checkpoint() / "config.json", lambda config: config.update(moe_impl="flashinfer"))
    cleanup(project.store, Policy(1, 0, 0), delete=True)
    assert (project.run().changed, calls.take(), project.problems()) == (False, {}, [])
    assert {entry.key for entry in project.store.list("shards/")} == {
        shard.key for shard in project.versions.get().shards
    }


@pytest.mark.real_models
def test_images_reach_the_encoders_as_the_models_own_code_prepares_them(project, image_checkpoint):
    exif = Image.Exif()
    exif[0x0112] = 6  # stored on its side
    upright = Image.open(project.source / "wide.png").resize((333, 250))
    upright.transpose(Image.Transpose.ROTATE_90).save(project.source / "turned.png", exif=exif)
    write_lines(
        project, [{"task": "it2i", "prompt": "", "image": "turned.png", "cond_images": ["turned.png", "tall.png"]}]
    )
    project.run()
    batch = latentprep.collate(list(project.rows().values()), posterior="mean")

    # 333x250 covers the bucket 288x224 at 298x224.
    pixels = np.array(upright.resize((298, 224), Image.Resampling.LANCZOS).crop((5, 0, 293, 224)))
    ((_, posterior),) = reference.PlainVae(image_checkpoint, torch.float32, torch.device("cpu"))([pixels[None]])
    for latent in (batch["latents"][0], batch["cond_vae"]["latents"][0][0]):
        torch.testing.assert_close(latent, posterior[0] * 0.562679178327931, atol=1e-4, rtol=0)
    processor = Siglip2ImageProcessorPil(max_num_patches=64)
    expected = processor([upright, Image.open(project.source / "tall.png")], return_tensors="pt")
    names = {"embeds": "pixel_values", "attn_mask": "pixel_attention_mask", "spatial_shapes": "spatial_shapes"}
    for ours, theirs in names.items():
        torch.testing.assert_close(batch["cond_vit"][ours][0], expected[theirs], atol=1e-6, rtol=0)


@pytest.mark.usefixtures("encoded")
def test_the_loader_groups_by_task_condition_count_and_target(project):
    more = [
        {"task": "t2i", "prompt": "No image, for sampling", "size": "1024x1024"},
        {"task": "t2ti", "prompt": "The text stage"},
        {"task": "it2i", "prompt": "One", "image": "square.png", "cond_images": "wide.png"},
    ]
    write_lines(project, FIVE_TASKS + more).run()
    loader = latentprep.dataloader(project.store.url, batch_size=2, num_workers=1, cfg_factor=3, leftovers="pad")
    batches = list(loader)
    assert all(isinstance(batch, latentprep.Batch) and len(batch["input_ids"]) == 6 for batch in batches)
    assert sorted(sorted(set(batch["caption_text"])) for batch in batches) == [
        ["A cat"],
        ["A fox"],
        ["Describe."],
        ["Hi", "What is the capital of France?"],
        ["Make it blue", "Swap"],
        ["No image, for sampling"],
        ["One"],
        ["The text stage"],
    ]
    sampling = next(batch for batch in batches if "sampling" in batch["caption_text"][0])
    assert (sampling["latents"], sampling["gen_image_mask"].sum(1).tolist()) == (None, [256] * 6)
    assert loader.scaling_factor == 1


@pytest.mark.usefixtures("encoded")
def test_a_folder_of_captioned_images_is_t2i(project):
    (project.source / "lines.jsonl").unlink()
    for name in ("wide", "tall", "square"):
        project.caption(name, f"A {name} picture.")
    project.add("clip")
    report = project.set(options={"system_prompt": "dynamic"}).run(force=True)
    assert [(r.file_name, r.reason) for r in report.rejected] == [("clip.mp4", "not_an_image")]
    row = project.rows()["wide.png@0#0"]
    assert (row["task"], row["width"], row["height"]) == ("t2i", 288, 224)
    assert text_of(row) == "A stand-in for en_vanilla.\n\nUser: A wide picture.\n\nAssistant: \n\n"


def test_dynamic_system_prompts_follow_the_reasoning(project):
    line = {"task": "t2ti", "prompt": "A", "size": "1x1"}
    lines = [line | {"reasoning": f"<{tag}>B</{tag}>"} for tag in ("think", "recaption")]
    write_lines(project, [*lines, lines[0] | {"system_prompt": "none"}]).set(options={"system_prompt": "dynamic"}).run()
    starts = [text_of(row).partition("User: ")[0] for _, row in sorted(project.rows().items())]
    assert starts == ["A stand-in for en_think_recaption.\n\n", "A stand-in for en_recaption.\n\n", ""]


@pytest.mark.parametrize("blank", ["", None, math.nan])
@pytest.mark.usefixtures("encoded")
def test_lines_that_went_through_a_table_give_the_same_rows(project, blank):
    project.set(options={"system_prompt": "Be brief."}).run()
    keys = ("task", "prompt", "image", "size", "cond_images", "reasoning", "system_prompt", "bot_task")
    lines = [dict.fromkeys(keys, blank) | line for line in FIVE_TASKS]
    assert not write_lines(project, lines).run().changed
    with (project.source / "lines.jsonl").rename(project.source / "lines.csv").open("w") as file:
        csv.writer(file).writerows([keys, *([line.get(key) for key in keys] for line in FIVE_TASKS)])
    assert project.attempt(dry_run=True).encoded == {"vae": 0, "vit": 0, "tokens": 0}
    assert project.run().rows == len(FIVE_TASKS)


def test_a_misspelt_key_is_pointed_out_and_a_shared_picture_is_no_duplicate(project):
    shutil.copy(project.source / "wide.png", project.source / "tall.png")
    lines = [{"prompt": "Night", "image": "wide.png", "cond_image": "square.png"}, FIVE_TASKS[4], FIVE_TASKS[3]]
    assert [(each.reason, each.detail) for each in write_lines(project, lines).attempt(dry_run=True).warnings] == [
        ("unread_key", "'cond_image' is not read. Did you mean cond_images?")
    ]


def test_a_manifest_that_lost_most_prompts_of_one_image_is_stopped(project):
    lines = [FIVE_TASKS[2] | {"prompt": f"Question {number}"} for number in range(10)]
    write_lines(project, lines).run()
    assert "lost 9 of the 10 rows" in write_lines(project, lines[:1]).attempt().error


BAD_LINES = [
    ({"task": "t2x"}, "bad_task", "task: Input should be 't2t'"),
    ({}, "bad_task", "task: give t2t"),
    ({"task": "t2i"}, "bad_task", "t2i needs a target"),
    ({"task": "t2i", "size": "16:9"}, "bad_task", "size: write width x height"),
    ({"task": "i2t", "image": "wide.png"}, "bad_task", "Images to look at go in cond_images"),
    ({"task": "it2i", "image": "wide.png"}, "bad_task", "it2i needs cond_images"),
    ({"task": "t2ti", "image": "wide.png"}, "bad_task", "both reasoning and a target"),
    ({"task": "t2ti", "image": "wide.png", "reasoning": ""}, "bad_task", "both reasoning and a target"),
    ({"task": "t2t", "system_prompt": "custom"}, "bad_task", "'custom' is no preset"),
    ({"image": ["wide.png"]}, "bad_line", "not named by one path"),
    ({"task": "t2t", "bot_task": "paint"}, "bad_task", "bot_task"),
    ({"task": "t2t", "reasoning": 7}, "bad_task", "reasoning: Input should be a valid string"),
    ({"task": "t2t", "reasoning": "<think>a</think>b</think>"}, "bad_reasoning", "</think> twice"),
    ({"task": "t2t", "reasoning": "<think>a <boi></think>"}, "special_token", "reasoning holds <boi>"),
    ({"task": "t2t", "prompt": "<<cfg>>"}, "special_token", "prompt holds <cfg>"),
    ({"task": "t2t", "prompt": None}, "no_caption", "no caption"),
    ({"task": "t2t", "prompt": "long " * 5000}, "too_long", "25,020 tokens, and the model at most 22,800"),
    ({"task": "i2t", "cond_images": [3]}, "bad_line", "cond_images is not a list"),
    ({"task": "i2t", "cond_images": ["wide.png", "../secret.png"]}, "outside", "secret.png: It is not under"),
    ({"task": "i2t", "cond_images": ["wide.png", "gone.png"]}, "missing", "gone.png: There is no such file"),
    ({"task": "i2t", "cond_images": ["wide.png", "cut.png"]}, "unreadable", "cut.png: The image is damaged"),
    ({"task": "i2t", "cond_images": ["wide.png", "clip.mp4"]}, "not_an_image", "clip.mp4: It is a video"),
]


def test_each_bad_line_is_rejected_by_number_and_the_rest_is_published(project):
    project.add("clip")
    (project.source / "cut.png").write_bytes((project.source / "wide.png").read_bytes()[:5000])
    write_lines(project, [{"prompt": "Hi"} | line for line, _, _ in BAD_LINES] + FIVE_TASKS[:1])
    report = project.set(source=str(project.source / "lines.jsonl")).run(force=True)
    by_line = {int(re.search(r"Line (\d+)", r.detail)[1]): r for r in report.rejected}
    assert (report.rows, len(by_line)) == (1, len(BAD_LINES))
    for number, (_, reason, words) in enumerate(BAD_LINES, start=1):
        assert (by_line[number].reason, words in by_line[number].detail) == (reason, True), by_line[number]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"options": {"template": "chat"}}, "options.template: Input should be 'instruct' or 'pretrain'"),
        ({"options": {"templat": "instruct"}}, "Did you mean template"),
        ({"options": {"system_prompt": "en_unifed"}}, "'en_unifed' is no preset"),
        ({"video": {"fps": 24}}, "video: hunyuan-image-3 has no such settings"),
        ({"precision": {"tokens": "float32"}}, "no encoder 'tokens' with weights"),
        ({"recipe": "hunyuan-video-1.5", "options": {"template": "instruct"}}, "options: hunyuan-video-1.5 has none"),
    ],
)
def test_wrong_settings_are_refused(project, settings, message):
    with pytest.raises(SettingsError, match=message):
        project.set(**settings).run()


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda config: config.update(cond_image_type="vit"), "Only 'vae_vit' is supported"),
        ("config.json", lambda config: config.pop("vae"), "has no 'vae'"),
        ("tokenizer.json", lambda tokenizer: tokenizer["added_tokens"].pop(6), "has no token <cfg>"),
        (
            "model.safetensors.index.json",
            lambda index: index["weight_map"].update({"vae.encoder.x": "../x"}),
            "no ../x",
        ),
    ],
)
def test_an_unsupported_checkpoint_is_refused(project, file, change, message):
    edit_json(project.own_checkpoint() / file, change)
    with pytest.raises(SettingsError, match=message):
        project.run()


def test_a_backfill_to_a_video_recipe_is_refused(project, checkpoint):
    write_lines(project, FIVE_TASKS[:1]).run()
    with pytest.raises(SettingsError, match="cannot be backfilled"):
        project.set(recipe="hunyuan-video-1.5", checkpoint=str(checkpoint)).run(kind="backfill")


@pytest.mark.real_models
def test_only_the_vaes_shard_is_downloaded_and_none_of_the_checkpoints_code_runs(project, monkeypatch):
    folder, proof = project.own_checkpoint(), project.folder / "it-ran"
    with (folder / "system_prompt.py").open("a") as file:
        file.write(f"open({str(proof)!r}, 'w')\n")
    with hub.serve(folder) as (endpoint, downloads):
        hub.use(monkeypatch, endpoint, project.folder / "hub-cache")
        done = project.set(checkpoint="owner/model").cli("run", project.file)
    assert (done.returncode, proof.exists()) == (0, False), done.stderr
    assert [name for name in downloads if name.endswith(".safetensors")] == ["model-0002-of-0002.safetensors"]
    assert text_of(project.rows()["lines.jsonl@0#1"]).startswith("A stand-in for en_unified.\n\nUser: Hi")
    assert not project.set(checkpoint=str(folder)).run().changed


def shifted(column, by):
    return lambda row: row | {column: [*row[column][:-1], row[column][-1] + by]}


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda row: row | {"span_heights": row["span_heights"][1:]}, "span lists differ in length"),
        (shifted("span_widths", 1), "gen_image span has 256 tokens, but its grid is 16x17"),
        (lambda row: shifted("span_starts", 1)(shifted("span_stops", 1)(row)), "holds other tokens than <img>"),
        (lambda row: row | {"cond_images": ["wide.png"]}, "but its images need"),
        (lambda row: row | {"task": "t2i"}, "'t2i' cannot have 2 condition images"),
        (lambda row: row | {"posterior_shape": [2, 8, 8, 32]}, r"posterior is \[2, 8, 8, 32\]"),
        (lambda row: row | {"pad_id": 0}, "pad_id is not the dataset's"),
        (
            lambda row: row | {"cond_patches_bytes": row["cond_patches_bytes"][::-1]},
            "check_collator.*\n.*cond_vit differs",
        ),
    ],
)
@pytest.mark.usefixtures("encoded")
def test_a_wrong_row_stops_the_publish(project, monkeypatch, fault, message):
    write = shards.write_rows
    monkeypatch.setattr(shards, "write_rows", lambda path, columns, rows: write(path, columns, map(fault, rows)))
    report = write_lines(project, FIVE_TASKS[5:6]).attempt()
    assert (bool(re.search(message, report.error)), project.versions.numbers()) == (True, []), report.error


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda batch: batch.update(input_ids=batch["input_ids"][::2]), "input_ids has 2 entries"),
        (
            lambda batch: batch["cond_vit"]["spatial_shapes"][1].copy_(batch["cond_vit"]["spatial_shapes"][0]),
            "cond_vit",
        ),
        (lambda batch: batch.update(input_ids=batch["input_ids"][[0, 2, 1, 3]]), "input_ids differs"),
        (lambda batch: batch["attention_mask"].fill_(True), "attention_mask differs"),
    ],
)
@pytest.mark.usefixtures("encoded")
def test_a_wrong_collator_stops_the_publish(project, monkeypatch, fault, message):
    collate = collator.collate

    def faulty(*arguments, **options):
        fault(batch := collate(*arguments, **options))
        return batch

    monkeypatch.setattr(collator, "collate", faulty)
    assert message in write_lines(project, FIVE_TASKS[5:]).attempt().error
