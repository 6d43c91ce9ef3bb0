"""Commands for the day when something has gone wrong."""

from typing import Annotated

import typer

from latentprep.cli.console import (
    Output,
    complain,
    count,
    open_store,
    say,
    say_some,
)
from latentprep.cli.ending import if_stopped
from latentprep.cli.progress import shown_progress
from latentprep.schema.errors import SettingsError


def mend(
    output: Output,
    number: Annotated[int | None, typer.Option("--version", metavar="N", help="Read only this one's shards.")] = None,
) -> None:
    """Write damaged or missing shards again, in any version."""
    from latentprep.upkeep.mend import mend

    with shown_progress() as progress, if_stopped("The shards that it had mended are kept."):
        done = mend(open_store(output), number, progress)
    is_sound = not (done.restored or done.replaced or done.errors)
    say(f"Read {count(done.shards, 'shard')}{', and found no damage' if is_sound else ''}.")
    say_some([*(f"{key} is back, byte for byte." for key in done.restored), *done.replaced], None)
    for error in done.errors:
        complain(error)
    if done.errors:
        complain("`latentprep run` encodes what is lost, and publishes the source's rows as the newest version.")
        raise typer.Exit(1)


def leases(
    output: Output,
    end: Annotated[str | None, typer.Option(metavar="LEASE", help="End this one, even if its holder lives.")] = None,
) -> None:
    """List the runs and clean-ups that keep each other waiting, or end one's lease."""
    from latentprep.store import holders

    store = open_store(output)
    listed = holders.listed(store)
    if end is None:
        say_some([f"{each.name}  {each}" for each in listed if each.is_live] or ["No lease is held."], None, indent="")
        return
    if (holder := next((each for each in listed if each.name == end), None)) is None:
        raise SettingsError(f"--end: {store.url} has no lease {end}. It may have ended by itself.")
    store.delete([holder.key])
    if holder.side == "runs":
        say("Ended. If that run still lives, it takes the lease again, and publishes nothing that has been deleted.")
    else:
        say("Ended. If that clean-up still lives, it stops.")
