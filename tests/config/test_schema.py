"""The JSON Schema agrees with the parser. jsonschema stands for the editors."""

import json
import re

import pytest
from jsonschema import Draft7Validator
from ruamel.yaml import YAML

from latentprep.recipes import RECIPES
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.file_schema import file_schema
from latentprep.schema.errors import SettingsError
from tests.compatibility import surface
from tests.compatibility.test_surface import ANY_RUNNER, EVERY_KEY, EVERY_RUNNER_KEY, LEAST
from tests.support.project import ROOT

SCHEMA = file_schema()
load = YAML(typ="safe").load
RIGHT = [
    "video: {sizes: 480p, frames: 81, fps: }",
    "video:",
    "curate: {cuts: false, bars: crop}",
    "select: {exclude: drafts, holdout: [val], where: {a: {min: 5}, b: [en, 1], c: true}}",
    "shard_size: 1GB",
    "runner: {queue: gpu}",
    "runner: {kind: docker, image: a, gpu_ids: [0, 1]}",
    "{source: , sources: [{name: 2024, source: s3://raw/a, repeats: 2, captions: {prefix: a}}]}",
    "{recipe: hunyuan-image-3, options: {template: pretrain}}",
    "exports: [{to: webdataset, output: s3://cache/a}]",
]
WRONG = [
    "vidoe: {}",
    "video: {frame: 81}",
    "video: {frames: []}",
    "video: {clips: some}",
    "name: my set",
    "recipe: wan",
    "precision: float8",
    "max_rejected: 5",
    "shard_size: 0",
    "output:",
    "source:",
    "sources: [{name: a, source: b}]",
    "{source: , sources: [{name: a}]}",
    "select: {where: {a: {least: 5}}}",
    "runner: {kind: docker}",
    "runner: {kind: local, image: a}",
    "{recipe: hunyuan-image-3, options: {templat: pretrain}}",
    "exports: [{to: kohya, output: a}]",
]


def errors(settings, schema=SCHEMA):
    return [error.message for error in Draft7Validator(schema).iter_errors(settings)]


@pytest.mark.parametrize("text", RIGHT)
def test_it_takes_what_the_parser_takes(text):
    Dataset.parse(LEAST | load(text), ROOT)
    assert errors(LEAST | load(text)) == []


@pytest.mark.parametrize("text", WRONG)
def test_it_marks_what_the_parser_refuses(text):
    with pytest.raises(SettingsError):
        Dataset.parse(LEAST | load(text), ROOT)
    assert errors(LEAST | load(text))


def test_it_takes_every_key_and_the_examples():
    Draft7Validator.check_schema(SCHEMA)
    runners = [surface.RUNNERS[kind] | ANY_RUNNER | keys for kind, keys in EVERY_RUNNER_KEY.items()]
    for settings in [*(EVERY_KEY | {"runner": each} for each in runners), *map(load, ROOT.glob("examples/*.yaml"))]:
        assert errors(settings) == []


def test_every_key_is_explained():
    sections = {"the file": SCHEMA} | SCHEMA["definitions"]
    keys = {f"{name}: {key}": said for name, each in sections.items() for key, said in each["properties"].items()}
    assert [key for key, said in keys.items() if "description" not in said] == [], "add it to config/key_help.py"


def test_the_published_copy_is_up_to_date(project):
    published = json.loads((ROOT / "docs/dataset.schema.json").read_text())
    assert published == json.loads(project.cli("schema").stdout), "run `latentprep schema > docs/dataset.schema.json`"


@pytest.mark.parametrize("recipe", RECIPES)
def test_init_points_to_a_schema_that_its_file_meets(project, recipe):
    assert project.cli("init", "clips", "made", "--recipe", recipe).returncode == 0
    text = (project.folder / "made.yaml").read_text()
    schema = json.loads((project.folder / re.match(r"# yaml-language-server: \$schema=(.+)", text)[1]).read_text())
    assert errors(load(text), schema) == []
    assert errors(load(text) | {"vidoe": 1}, schema)


def test_the_schema_is_not_taken_for_a_part_of_the_source(project):
    project.add_three().folder = project.source
    project.cli("init", ".", "../made", "--checkpoint", project.settings["checkpoint"])
    report = json.loads(project.cli("plan", "made.yaml", "--json").stdout)
    assert (report["inputs"], [each["file_name"] for each in report["warnings"]]) == (3, ["*.yaml"])
