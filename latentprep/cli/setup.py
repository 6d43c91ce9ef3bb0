"""Commands that get a user started: a dataset file, a tiny checkpoint, the demo and a local Airflow."""

import json
import os
import re
import shlex
import sys
from pathlib import Path
from pkgutil import resolve_name
from shutil import which
from typing import Annotated

import typer

from latentprep.cli.console import local, note, say, say_json
from latentprep.cli.summary import print_report
from latentprep.config.sections import absolute
from latentprep.encoders import devices
from latentprep.local_airflow import server
from latentprep.local_airflow.home import Home
from latentprep.recipes import DEFAULT_RECIPE, get_recipe
from latentprep.recipes.dataset import Dataset
from latentprep.recipes.file_schema import schema_text
from latentprep.schema.errors import SettingsError

RecipeName = Annotated[str, typer.Option("--recipe", metavar="R", help="The model family.")]
NewFolder = Annotated[Path, typer.Argument(metavar="DIR", parser=local("DIR"), help="A new or empty folder.")]

# Hidden, so that it is not taken for a manifest if it lies among the clips.
_SCHEMA_FILE = Path(".latentprep.schema.json")
_TEMPLATE = """\
# yaml-language-server: $schema=./{schema}
# A latentprep dataset. Only name, source and output are required; commented keys show their defaults.
name: {name}  # the DAGs are <name>_refresh, <name>_backfill and <name>_cleanup
source: {source}  # a folder with a .txt caption beside each file, or a manifest
output: {output}
recipe: {recipe.name}
checkpoint: {checkpoint}  # a hub id or a folder; or files by encoder, as in {{vae: vae.safetensors}}

# precision: auto  # the model's own; or float32, float16, bfloat16; or a map such as {{vae: float32}}
# device: auto  # or cpu, cuda; or a map such as {{vae: cuda}}
{settings}
# Only for a manifest with unusual column names, or with paths outside its folder.
# manifest: {{columns: {{path: clip, caption: description}}, allow: [/mnt/footage]}}

# None of these is set by default. `sources`, in place of `source`, joins several and gives each its own.
# captions: {{prefix: "ohwx, ", default: a person}}
# select: {{exclude: ["drafts/**"], limit: 200, holdout: 0.02}}
# exports: [{{to: webdataset, output: cache}}]  # or musubi-tuner, ltx-trainer, diffsynth; each run updates them

# max_rejected: 0.05  # a larger share of rejected inputs fails the run
# max_removed: 0.5  # and so does a source that has lost a larger share
# storage_dtype: float32  # or bfloat16, which FastVideo 0.2.1 cannot read
# shard_size: 512MB

# For Airflow. None is set by default. This file holds no secrets.
# schedule: "0 3 * * *"
# aws_conn_id: aws_default
# hub_conn_id: huggingface
# runner: {{kind: docker, image: latentprep-encoder, gpus: 1}}  # or kubernetes
"""


def init(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A folder of clips or a manifest; local or S3.")],
    output: Annotated[str, typer.Argument(metavar="OUTPUT", help="Where versions go: a folder or s3://bucket/prefix.")],
    name: Annotated[str | None, typer.Option(help="The dataset's name. The output's last part by default.")] = None,
    recipe: RecipeName = DEFAULT_RECIPE,
    checkpoint: Annotated[str | None, typer.Option(help="A hub id or a folder, in place of the recipe's.")] = None,
) -> None:
    """Write a commented dataset file, NAME.yaml, in this folder."""
    chosen = get_recipe(recipe)
    name = name or re.sub(r"[^A-Za-z0-9_-]+", "_", absolute(output).rpartition("/")[2]).strip("_-") or "dataset"
    given = {"name": name, "source": source, "output": output, "checkpoint": checkpoint or chosen.checkpoint}
    Dataset.parse(given | {"recipe": recipe}, Path())
    # A JSON string is a YAML string, whatever characters it holds.
    quoted = {key: json.dumps(value, ensure_ascii=False) for key, value in given.items()}
    text = _TEMPLATE.format(**quoted, schema=_SCHEMA_FILE, recipe=chosen, settings=chosen.starter_settings())
    try:
        with Path(f"{name}.yaml").open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        raise SettingsError(f"{name}.yaml: {error.strerror}. Choose another with --name.") from error
    _SCHEMA_FILE.unlink(missing_ok=True)  # an earlier release's, or a link that would be written through
    _SCHEMA_FILE.write_text(schema_text() + "\n", encoding="utf-8")
    say(f"Wrote {name}.yaml, and {_SCHEMA_FILE}, with which editors complete and check it. Next:")
    say("\n".join(f"  latentprep {command} {name}.yaml" for command in ("doctor", "plan", "run")))


def schema() -> None:
    """Print the JSON Schema of a dataset file, for editors."""
    say_json(schema_text())


def sample_clips(folder: NewFolder) -> None:
    """Write six short clips with captions, for trials."""
    from latentprep.local_airflow.footage import write_clips

    _require_new(folder, "clips of your own")
    write_clips(folder)
    say(f"Wrote clips and captions into {folder}. They are from Big Buck Bunny (Blender Foundation, CC BY 3.0).")


def _require_new(folder: Path, precious: str) -> None:
    if folder.exists() and (folder.is_file() or any(folder.iterdir())):
        raise SettingsError(f"{folder} is not empty, and may hold {precious}. Name a new folder.")


def tiny_checkpoint(
    folder: NewFolder,
    recipe: RecipeName = DEFAULT_RECIPE,
    seed: Annotated[int, typer.Option(help="The same seed gives the same weights.")] = 0,
) -> None:
    """Write a small random checkpoint in the real layout, for trials."""
    writer = get_recipe(recipe).tiny_checkpoint
    _require_new(folder, "real weights")
    resolve_name(writer)(folder, seed)
    say("Wrote a checkpoint with random weights. To try it, put this in a dataset file:")
    say(f"  checkpoint: {shlex.quote(str(folder.resolve()))}")


_DEMO = Path("latentprep-demo")


def demo(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", parser=local("DIR"), help="Where the demo goes.")] = _DEMO,
) -> None:
    """Run the refresh DAG through Airflow, on sample clips."""
    from latentprep.local_airflow import demo

    dataset_file = demo.prepare(folder, note)
    report = demo.refresh(dataset_file, note)
    say()
    print_report(report)
    program = "latentprep" if which("latentprep") else shlex.quote(os.path.relpath(sys.argv[0]))
    output, pulled, here, file = (
        shlex.quote(str(path)) for path in (os.path.relpath(report.output), folder / "pulled", folder, dataset_file)
    )
    say(f"\nWhat to try next:\n  {program} pull {output} {pulled}\n      a local copy for FastVideo")
    say(f"  {program} run {file}\n      after editing a caption in {folder / 'clips'}: only that is encoded again")
    say(f"  {program} up {here}\n      the DAG in Airflow's web interface")
    say(f"  {program} init YOUR_CLIPS OUTPUT\n      your own clips, with the real model")


def up(
    folder: Annotated[
        Path,
        typer.Argument(
            metavar="[DIR]", parser=local("DIR"), help="A folder of dataset files. A new one gets the demo."
        ),
    ] = _DEMO,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 8080,
) -> None:
    """Start a local Airflow with the DAGs. Ctrl-C stops it."""
    from latentprep.local_airflow import demo

    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        demo.prepare(folder, note)
    home = Home(folder, port, tasks_at_once=len(devices.visible()) or 1)
    with server.running(home, note) as airflow:
        say(f"Airflow is at {home.url}\n  user      {home.user}\n  password  {home.password}")
        say(f"Its DAGs come from the dataset files in {folder}, and its logs go to {home.logs}. Ctrl-C stops it.")
        airflow.wait()
