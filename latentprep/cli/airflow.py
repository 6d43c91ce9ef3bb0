"""Commands that start a local Airflow."""

import os
import shlex
import sys
from pathlib import Path
from shutil import which
from typing import Annotated

import typer

from latentprep.cli.console import note, say
from latentprep.cli.summary import print_report

_DEMO = Path("latentprep-demo")


def demo(folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where the demo goes.")] = _DEMO) -> None:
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
        Path, typer.Argument(metavar="[DIR]", help="A folder of dataset files. A new one gets the demo.")
    ] = _DEMO,
    port: Annotated[int, typer.Option(min=1, max=65535, help="The port on 127.0.0.1.")] = 8080,
) -> None:
    """Start a local Airflow with the DAGs. Ctrl-C stops it."""
    from latentprep import gpus
    from latentprep.local_airflow import demo, server
    from latentprep.local_airflow.home import Home

    if not folder.exists() or (folder.is_dir() and not any(folder.iterdir())):
        demo.prepare(folder, note)
    home = Home(folder, port, tasks_at_once=len(gpus.visible()) or 1)
    with server.running(home, note) as airflow:
        say(f"Airflow is at {home.url}\n  user      {home.user}\n  password  {home.password}")
        say(f"Its DAGs come from the dataset files in {folder}, and its logs go to {home.logs}. Ctrl-C stops it.")
        airflow.wait()
