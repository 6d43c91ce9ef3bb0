"""Commands that build a dataset."""

from pathlib import Path
from typing import Annotated, Any

import typer

from latentprep.cli.arguments import All, File, Json
from latentprep.cli.console import complain, progress_bars
from latentprep.cli.summary import print_report

Force = Annotated[bool, typer.Option("--force", help="Go on past max_rejected and max_removed.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Show the work to do, and write nothing.")]


def plan(file: File, force: Force = False, as_json: Json = False, everything: All = False) -> None:
    """Show each input's fate and the work to do. Writes nothing."""
    _build(file, as_json, everything, dry_run=True, force=force)


def run(file: File, force: Force = False, as_json: Json = False, everything: All = False) -> None:
    """Encode what is missing, check it and publish a version."""
    _build(file, as_json, everything, force=force)


def backfill(
    file: File, dry_run: DryRun = False, force: Force = False, as_json: Json = False, everything: All = False
) -> None:
    """Bring the newest version up to date with the dataset file, or import parquet."""
    _build(file, as_json, everything, kind="backfill", dry_run=dry_run, force=force)


def _build(file: Path, as_json: bool, everything: bool, **request: Any) -> None:
    from latentprep import flow
    from latentprep.steps.run import Request

    with progress_bars() as progress:
        report = flow.build(file, Request(**request), progress)
    if as_json:
        print(report.model_dump_json())
    else:
        print_report(report, everything, dry=request.get("dry_run", False))
    if report.error:
        complain(report.error)
        raise typer.Exit(1)
