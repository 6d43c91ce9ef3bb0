"""What a checkpoint is, by content: each encoder's files and fingerprint."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from latentprep.encoders.files import STAND_IN_MARK, Config, Part
from latentprep.encoders.spec import EncoderSpec
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import SettingsError, StartAgain
from latentprep.schema.hashing import digest, file_sha256
from latentprep.store.features import FEATURE_FORMAT
from latentprep.store.local import LocalBackend

T = TypeVar("T")


class Checkpoint(BaseModel, frozen=True):
    location: str  # an absolute path, or a hub id
    commit: str | None  # None for a folder
    parts: dict[str, Part]  # by encoder
    hashes: dict[str, str]  # "vae/model.safetensors" -> SHA-256
    stamps: dict[str, str]  # of a folder's files, when they were hashed
    sizes: dict[str, int] = {}  # of the hashed files

    @property
    def stand_in(self) -> bool:
        return any(Path(name).name == STAND_IN_MARK for name in self.hashes)

    def files_of(self, spec: EncoderSpec) -> tuple[str, ...]:
        return self.parts[spec.name].config_files + self.parts[spec.name].hashed

    def bytes_of(self, spec: EncoderSpec) -> int:
        return sum(self.sizes.get(name, 0) for name in self.files_of(spec))

    def fingerprint(self, spec: EncoderSpec, precision: Dtype | None) -> str:
        """Names what decides an encoder's output, which leaves out the location, the device and other encoders."""
        part = self.parts[spec.name]
        hashes = {name: self.hashes[name] for name in part.hashed}
        return digest(FEATURE_FORMAT, spec.identity, spec.revision, precision, hashes, part.config)

    def from_config(self, spec: EncoderSpec, derive: Callable[[Config], T]) -> T:
        """Derives a fact from an encoder's config, and says which key it lacks if it is another model's."""
        part = self.parts[spec.name]
        try:
            return derive(part.config)
        except KeyError as error:
            where = f"{self.location}/{part.config_files[0]}"
            raise SettingsError(f"{where} has no {error}. Is this the recipe's model?") from None

    @contextmanager
    def loading(self, spec: EncoderSpec) -> Iterator[None]:
        """Turns a library's failure to load the encoder's files into an error that names the checkpoint."""
        from safetensors import SafetensorError

        try:
            yield
        except (SafetensorError, OSError, ValueError) as error:
            self.require_unchanged(spec)
            raise SettingsError(f"checkpoint: {spec.name} cannot be loaded from {self.location}: {error}") from error

    def require_unchanged(self, spec: EncoderSpec) -> None:
        if self._changed(spec):
            raise StartAgain(f"The files of {spec.name} in {self.location} changed during the run.")

    def fetch(self, spec: EncoderSpec, weights: bool = True) -> Path:
        """A local folder that holds this encoder's files. Nothing else is downloaded."""
        if self.commit is None:
            return Path(self.location)
        from latentprep.encoders import hub

        names = [name for name in self.files_of(spec) if weights or not name.endswith(".safetensors")]
        return hub.download(self.location, self.commit, names)

    def _changed(self, spec: EncoderSpec) -> bool:
        """Whether the encoder's files are no longer those that were fingerprinted. A hub commit cannot change."""
        if self.commit is not None:
            return False
        root, part = Path(self.location), self.parts[spec.name]
        stamps = stamps_of(root, [spec])
        try:
            if spec.files.select(list(stamps), root.joinpath) != part:
                return True
        except (SettingsError, OSError):
            return True
        return any(stamps[n] != self.stamps[n] and file_sha256(root / n) != self.hashes[n] for n in part.hashed)


def stamps_of(root: Path, encoders: Iterable[EncoderSpec]) -> dict[str, str]:
    folders = {f"{folder}/" if folder else "" for spec in encoders for folder in spec.files.folders}
    return {entry.key: entry.stamp for folder in sorted(folders) for entry in LocalBackend(root).list(folder)}
