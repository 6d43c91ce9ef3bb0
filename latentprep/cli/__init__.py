"""The command line. Results go to standard output; progress and errors go to standard error."""

import signal
import sys

import typer

from latentprep.cli import build, check, export, recover, setup, upkeep
from latentprep.cli.console import complain, note, warnings_noted
from latentprep.schema import stopping
from latentprep.schema.errors import LatentprepError, SettingsError

_EXTRAS = dict.fromkeys(["av", "PIL", "diffusers", "transformers", "huggingface_hub"], "encode")

app = typer.Typer(
    help="Turn clips and captions into versioned datasets of VAE latents and text embeddings.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    setup.init,
    check.doctor,
    build.plan,
    build.preview,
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
    setup.tiny_checkpoint,
    setup.demo,
    setup.up,
):
    app.command()(command)
app.command(hidden=True)(build.encode_batch)
app.command(hidden=True)(build.examine_worker)


def main() -> None:
    with stopping.on_signals() as signals, warnings_noted():
        try:
            _run_command()
        finally:
            if signals:
                note(f"Stopped by {signal.Signals(signals[0]).name}. Finished work is kept.")
                sys.exit(128 + signals[0])


def _run_command() -> None:
    try:
        app(prog_name="latentprep")
    except LatentprepError as error:
        complain(str(error))
        sys.exit(2 if isinstance(error, SettingsError) else 1)
    except OSError as error:  # such as a full temporary folder
        complain(str(error))
        sys.exit(1)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRAS:
            raise
        complain(f"This command needs {error.name}. Install latentprep with its `{_EXTRAS[error.name]}` extra.")
        sys.exit(2)
