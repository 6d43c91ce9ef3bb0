"""The command line. Results go to standard output; progress and errors go to standard error."""

from typing import Annotated

import typer

import latentprep
from latentprep.cli import build, check, explain, export, preview, recover, setup, upkeep
from latentprep.cli.console import say, warnings_noted
from latentprep.cli.ending import run_to_the_end

app = typer.Typer(
    help="Turn clips and captions into versioned datasets of VAE latents and text embeddings.",
    no_args_is_help=True,
    context_settings={"max_content_width": 120},
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    setup.init,
    check.doctor,
    build.plan,
    explain.explain,
    preview.preview,
    build.run,
    build.backfill,
    upkeep.pull,
    export.export,
    check.validate,
    check.verify,
    upkeep.versions,
    upkeep.show,
    upkeep.diff,
    upkeep.pin,
    upkeep.rollback,
    upkeep.cleanup,
    recover.mend,
    recover.leases,
    setup.schema,
    setup.sample_clips,
    setup.tiny_checkpoint,
    setup.demo,
    setup.up,
):
    app.command()(command)
app.command(hidden=True)(build.encode_batch)
app.command(hidden=True)(build.examine_worker)


def _say_release(is_asked: bool) -> None:
    if is_asked:
        say(f"latentprep {latentprep.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    release: Annotated[
        bool, typer.Option("--version", callback=_say_release, is_eager=True, help="Show the release and exit.")
    ] = False,
) -> None:
    """Declares the options that come before a command's name."""


def main() -> None:
    with warnings_noted():
        run_to_the_end(lambda: app(prog_name="latentprep"))
