"""A published version in a trainer's own files.

`trainer.py` says what a trainer's module must declare, `updating.py` brings a destination up to date with that, and
`destination.py` knows which of the files there are ours. This file imports none of them, so a DAG parse stays quick.
"""

from pydantic import BaseModel

from latentprep.config.exports import TrainerName

LAYOUTS: dict[TrainerName, str] = {
    "musubi-tuner": f"{__name__}.musubi_tuner:MusubiTuner",
    "ltx-trainer": f"{__name__}.ltx_trainer:LtxTrainer",
    "diffsynth": f"{__name__}.diffsynth:DiffSynth",
    "webdataset": f"{__name__}.webdataset:WebDataset",
}


class Exported(BaseModel, frozen=True):
    """What an export did. Its fields are public, as part of --json."""

    to: TrainerName
    output: str
    version: int
    rows: int
    written: int  # files
    unchanged: int
    removed: int
    bytes_written: int
    stand_in: bool
    commands: tuple[str, ...]  # those that start the training
    notes: tuple[str, ...]  # the trainer's traps
    warnings: tuple[str, ...]  # about files that someone else has written

    def __str__(self) -> str:
        files = f"{self.written:,} written, {self.unchanged:,} unchanged, {self.removed:,} removed"
        return f"Exported version {self.version} for {self.to} to {self.output}. Files: {files}."
