"""Commands that build a dataset."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from latentprep.cli.console import complain, progress_bars
from latentprep.cli.summary import print_report

if TYPE_CHECKING:
    from latentprep.steps.run import Request

File = Annotated[Path, typer.Argument(metavar="FILE", help="The dataset file.")]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object instead of a summary.")]
All = Annotated[bool, typer.Option("--all", help="List every input, not the first few of each kind.")]


def plan(file: File, as_json: Json = False, everything: All = False) -> None:
    """Show each input's fate and the work to do. Writes nothing."""
    from latentprep.steps.run import Request

    _build(file, Request(dry_run=True), as_json, everything)


def run(file: File, as_json: Json = False, everything: All = False) -> None:
    """Encode what is missing, check it and publish a version."""
    from latentprep.steps.run import Request

    _build(file, Request(), as_json, everything)


def _build(file: Path, request: "Request", as_json: bool, everything: bool) -> None:
    from latentprep import dataset_file, flow

    dataset = dataset_file.load(file)
    with progress_bars() as progress:
        report = flow.build(dataset, request, progress)
    if as_json:
        print(report.model_dump_json())
    else:
        print_report(report, everything)
    if report.error:
        complain(report.error)
        raise typer.Exit(1)
