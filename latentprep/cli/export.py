"""The command that writes a version in a trainer's own form."""

from typing import Annotated

import typer

from latentprep.cli.console import Json, Number, Output, open_store, say, say_json
from latentprep.cli.ending import if_stopped
from latentprep.cli.progress import shown_progress
from latentprep.cli.summary import STAND_IN, print_export
from latentprep.export import LAYOUTS
from latentprep.schema.errors import SettingsError
from latentprep.store.locations import open_backend

_TRAINERS = ", ".join(LAYOUTS)
_STOPPED = "The files that it had finished are kept. Before you train on them, give the same command to finish."


def export(
    output: Output,
    dest: Annotated[str, typer.Argument(metavar="DEST", help="A folder or s3:// address, new or exported to before.")],
    to: Annotated[str, typer.Option("--to", metavar="NAME", help=f"The trainer: {_TRAINERS}.")],
    number: Number = None,
    as_json: Json = False,
) -> None:
    """Write one version in a trainer's own form, or bring an earlier export up to that version."""
    if to not in LAYOUTS:
        raise SettingsError(f"--to: there is no trainer {to!r}. Choose from: {_TRAINERS}.")
    from latentprep.export import updating

    with shown_progress() as progress, if_stopped(_STOPPED):
        done = updating.export(open_store(output), dest, to, number, open_backend, progress)
    if as_json:
        say_json(done.model_dump_json())
        return
    print_export(done, with_advice=True)
    if number is None and not (done.written or done.removed):
        say("Nothing was out of date. If clips or captions have changed since that version, `latentprep run` first.")
    if done.stand_in:
        say(STAND_IN)
