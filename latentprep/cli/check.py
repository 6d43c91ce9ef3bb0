"""Commands that check a setup, an encoder or a dataset."""

import json
from dataclasses import asdict
from typing import Annotated

import typer
from pydantic_core import to_json

from latentprep.cli.console import (
    File,
    Json,
    Number,
    complain,
    count,
    note,
    open_store,
    say,
    say_json,
    say_some,
)
from latentprep.cli.progress import shown_progress
from latentprep.recipes.dataset import Dataset
from latentprep.schema.progress import ProgressLines


def doctor(file: File, as_json: Json = False) -> None:
    """Try all that a run needs, and say what to mend."""
    from latentprep.doctor import examine

    findings = []
    for finding in examine(file):
        findings.append(finding)
        if not as_json:
            state = "PROBLEM" if finding.state == "problem" else finding.state
            say(f"{state:<10} {finding.subject:<19} {finding.detail}".replace("\n", "\n" + " " * 31))
    problems = sum(finding.state == "problem" for finding in findings)
    if as_json:
        say_json(json.dumps({"ok": not problems, "findings": [finding.model_dump() for finding in findings]}))
    if problems:
        complain(f"{count(problems, 'problem')} to mend before a run.")
        raise typer.Exit(1)
    if not as_json:
        say("Nothing that was tried stands in the way of a run.")


def verify(file: File, as_json: Json = False) -> None:
    """Compare the encoders with the reference code on this checkpoint and device."""
    from latentprep.doctor.comparison import verify

    found = list(verify(Dataset.load(file), ProgressLines(note)))
    problems = [each.problem for each in found if each.problem]
    if as_json:
        say_json(to_json({"ok": not problems, "encoders": [*map(asdict, found)]}, inf_nan_mode="null").decode())
    else:
        say(f"encoder    precision  against   {'error':>8}  reference's   seconds  reference's  speed")
        for c in found:
            errors = f"{c.error:8.1e}  {c.reference_error:11.1e}"
            times = f"{c.seconds:8.3f}  {c.reference_seconds:11.3f}"
            speed = c.reference_seconds / c.seconds
            say(f"{c.encoder:<9}  {c.precision:<9}  {c.against:<8}  {errors}  {times}  {speed:4.1f}x")
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(1)
    if not as_json:
        say("Every encoder matches the reference code.")


def validate(
    path: Annotated[str, typer.Argument(metavar="PATH", help="A dataset's output, or FastVideo parquet; local or S3.")],
    number: Number = None,
) -> None:
    """Check a published version, or any folder of FastVideo parquet."""
    from latentprep.upkeep.validate import validate

    with shown_progress() as progress:
        verdict = validate(open_store(path).url if path.lower().endswith((".yaml", ".yml")) else path, number, progress)
    subject = path if verdict.version is None else f"Version {verdict.version} in {path}"
    say_some([f"warning: {warning}" for warning in verdict.warnings], None, indent="")
    if verdict.errors:
        say_some(verdict.errors, 50, indent="")
        complain(f"{subject} is not valid: {count(len(verdict.errors), 'problem')}.")
        raise typer.Exit(1)
    say(f"{subject} is valid: {count(verdict.rows, 'row')} in {count(verdict.files, 'file')}.")
