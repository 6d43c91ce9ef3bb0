"""The command that compares the encoders with the reference code."""

from dataclasses import asdict

import typer
from pydantic_core import to_json

from latentprep.cli.arguments import File, Json
from latentprep.cli.console import complain, note, say
from latentprep.progress import ProgressLines


def verify(file: File, as_json: Json = False) -> None:
    """Compare the encoders with the reference code on this checkpoint and device."""
    from latentprep import dataset_file
    from latentprep.verify import verify

    found = list(verify(dataset_file.load(file), ProgressLines(note)))
    problems = [each.problem for each in found if each.problem]
    if as_json:
        print(to_json({"ok": not problems, "encoders": [*map(asdict, found)]}, inf_nan_mode="null").decode())
    else:
        say(f"encoder  precision  against   {'error':>8}  reference's   seconds  reference's  speed")
        for c in found:
            errors, times = (
                f"{c.error:8.1e}  {c.reference_error:11.1e}",
                f"{c.seconds:8.3f}  {c.reference_seconds:11.3f}",
            )
            speed = c.reference_seconds / c.seconds
            say(f"{c.encoder:<7}  {c.precision:<9}  {c.against:<8}  {errors}  {times}  {speed:4.1f}x")
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(1)
    if not as_json:
        say("Every encoder matches the reference code.")
