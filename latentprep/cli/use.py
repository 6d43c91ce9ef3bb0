"""Commands that read a published dataset."""

from pathlib import Path
from typing import Annotated

import typer

from latentprep.cli.arguments import Number, Output, open_store
from latentprep.cli.console import complain, count, progress_bars, say, say_some, size
from latentprep.cli.summary import STAND_IN
from latentprep.columns import RECIPE_COLUMN


def pull(
    output: Output,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new folder, or an earlier pull to replace.")],
    number: Number = None,
) -> None:
    """Make a verified local copy of one version, for FastVideo."""
    from latentprep.pull import pull

    with progress_bars() as progress:
        pulled = pull(open_store(output), folder, number, progress)
    version = pulled.version
    say(f"Pulled version {version.number} of {version.dataset}: {count(version.rows, 'row')}, {size(version.bytes)}.")
    say(f"Downloaded {pulled.downloaded:,} of {count(len(version.shards), 'shard')}.")
    say_some([f"{folder / bucket}  {count(rows, 'row')}" for bucket, rows in version.buckets.items()], 20)
    if len(version.buckets) > 1 and RECIPE_COLUMN not in version.columns.layout:
        say("For batches above 1, point FastVideo at one bucket's folder.")
    if version.made_with.stand_in:
        say(STAND_IN)


def validate(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A dataset's output, or FastVideo parquet; local or S3.")],
    number: Number = None,
) -> None:
    """Check a published version, or any folder of FastVideo parquet."""
    from latentprep.checks.dataset import validate

    with progress_bars() as progress:
        verdict = validate(open_store(path).url if path.lower().endswith((".yaml", ".yml")) else path, number, progress)
    subject = path if verdict.version is None else f"Version {verdict.version} in {path}"
    say_some([f"warning: {warning}" for warning in verdict.warnings], None, indent="")
    if verdict.errors:
        say_some(verdict.errors, 50, indent="")
        complain(f"{subject} is not valid: {count(len(verdict.errors), 'problem')}.")
        raise typer.Exit(1)
    say(f"{subject} is valid: {count(verdict.rows, 'row')} in {count(verdict.files, 'file')}.")
