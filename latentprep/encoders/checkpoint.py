"""What a checkpoint is, by content: each encoder's files and fingerprint.

Files go by their names in the recipe's own layout, such as "vae/config.json", wherever they really are.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import TypeVar

from pydantic import BaseModel

from latentprep.encoders.files import SINGLE_FILE, SINGLE_FILE_NOTE, STAND_IN_MARK, Config, Part
from latentprep.encoders.spec import EncoderSpec
from latentprep.schema.columns import Dtype
from latentprep.schema.errors import SettingsError, StartAgain
from latentprep.schema.hashing import digest, file_sha256
from latentprep.store.features import FEATURE_FORMAT
from latentprep.store.local import LocalBackend

T = TypeVar("T")


class Origin(BaseModel, frozen=True):
    """Where one file is."""

    location: str  # a folder's absolute path, or a hub id
    commit: str | None  # None for a folder
    name: str

    def __str__(self) -> str:
        return f"{self.location}/{self.name}"

    def fetch(self) -> Path:
        if self.commit is None:
            return Path(self.location, self.name)
        from latentprep.encoders import hub

        return hub.download(self.location, self.commit, [self.name]) / self.name

    def read(self, start: int, size: int) -> bytes:
        """Reads a part of the file, and downloads no more than that."""
        if self.commit is None:
            return LocalBackend(Path(self.location)).read_range(self.name, start, size)
        from latentprep.encoders import hub

        return hub.read_range(self.location, self.commit, self.name, start, size)

    def stamp(self) -> str | None:
        entry = LocalBackend(Path(self.location)).stat(self.name)
        return entry.stamp if entry else None


class Checkpoint(BaseModel, frozen=True):
    location: str  # of the base: an absolute path, or a hub id
    commit: str | None  # None for a folder, and for a base from which nothing is taken
    parts: dict[str, Part]  # by encoder
    hashes: dict[str, str]  # "vae/model.safetensors" -> SHA-256
    stamps: dict[str, str]  # of the local files, when they were hashed
    sizes: dict[str, int] = {}  # of the hashed files
    elsewhere: dict[str, Origin] = {}  # the files that are not the base's
    buffers: dict[str, dict[str, list[float]]] = {}  # by encoder: the values that its spec asks for
    in_fp8: tuple[str, ...] = ()  # the single files whose weights have been rounded to 8 bits

    @property
    def stand_in(self) -> bool:
        return any(Path(name).name == STAND_IN_MARK for name in self.hashes)

    def origin_of(self, name: str) -> Origin:
        return self.elsewhere.get(name) or Origin(location=self.location, commit=self.commit, name=name)

    def files_of(self, spec: EncoderSpec) -> tuple[str, ...]:
        return self.parts[spec.name].config_files + self.parts[spec.name].hashed

    def bytes_of(self, spec: EncoderSpec) -> int:
        return sum(self.sizes.get(name, 0) for name in self.files_of(spec))

    def downloads(self, names: Iterable[str]) -> dict[Origin, int]:
        """Gives the size of each of these files that is on the hub."""
        return {origin: self.sizes.get(name, 0) for name in names if (origin := self.origin_of(name)).commit}

    def fingerprint(self, spec: EncoderSpec, precision: Dtype | None) -> str:
        """Names what decides an encoder's output, which leaves out the location, the device and other encoders."""
        part = self.parts[spec.name]
        hashes = {name: self.hashes[name] for name in part.hashed}
        return digest(FEATURE_FORMAT, spec.identity, spec.revision, precision, hashes, part.config)

    def from_config(self, spec: EncoderSpec, derive: Callable[[Config], T]) -> T:
        """Derives a fact from an encoder's config, and says which key it lacks if it is another model's."""
        part = self.parts[spec.name]
        try:
            return derive({**part.config, **self.buffers.get(spec.name, {})})
        except KeyError as error:
            where = " or ".join(str(self.origin_of(name)) for name in part.config_files)
            raise SettingsError(f"{where} has no {error}. Is this the recipe's model?") from None

    @contextmanager
    def loading(self, spec: EncoderSpec) -> Iterator[None]:
        """Turns a library's failure to load the encoder's files into an error that names the checkpoint."""
        from safetensors import SafetensorError

        try:
            yield
        except (SafetensorError, OSError, ValueError) as error:
            self.require_unchanged(spec)
            places = self._places_of(spec)
            raise SettingsError(f"checkpoint: {spec.name} cannot be loaded from {places}: {error}") from error

    def require_unchanged(self, spec: EncoderSpec) -> None:
        if self._changed(spec):
            raise StartAgain(f"The files of {spec.name} in {self._places_of(spec)} changed during the run.")

    def fetch(self, spec: EncoderSpec, weights: bool = True) -> Path:
        """A local folder that holds this encoder's files. Nothing else is downloaded."""
        names = [name for name in self.files_of(spec) if weights or not name.endswith(".safetensors")]
        if self._is_scattered(spec):
            return self._gather(spec, names)
        if self.commit is None:
            return Path(self.location)
        from latentprep.encoders import hub

        return hub.download(self.location, self.commit, names)

    def _gather(self, spec: EncoderSpec, names: Iterable[str]) -> Path:
        """Makes a folder of links in the recipe's layout, which lasts as long as the process."""
        root = Path(mkdtemp(dir=_gathering_place().name))
        for name in names:
            link, target = root / name, self.origin_of(name).fetch()
            link.parent.mkdir(exist_ok=True)
            if link.name == SINGLE_FILE:
                note = {"path": str(target), "layout": spec.single_file}
                link.with_name(SINGLE_FILE_NOTE).write_text(json.dumps(note))
            else:
                link.symlink_to(target)
        return root

    def _is_scattered(self, spec: EncoderSpec) -> bool:
        return not self.elsewhere.keys().isdisjoint(self.files_of(spec))

    def _places_of(self, spec: EncoderSpec) -> str:
        return " and ".join(sorted({self.origin_of(name).location for name in self.files_of(spec)}))

    def _changed(self, spec: EncoderSpec) -> bool:
        """Whether the encoder's files are no longer those that were fingerprinted. A hub commit cannot change."""
        part, origins = self.parts[spec.name], {name: self.origin_of(name) for name in self.files_of(spec)}
        if all(origin.commit for origin in origins.values()):
            return False
        # A loader that is given the base itself would also see a file that has been added to it.
        names = list(origins if self._is_scattered(spec) else stamps_of(Path(self.location), spec.files.folders))
        try:
            if spec.files.select(names, lambda name: self.origin_of(name).fetch()) != part:
                return True
            touched = (
                name for name in part.hashed if name in self.stamps if origins[name].stamp() != self.stamps[name]
            )
            return any(file_sha256(origins[name].fetch()) != self.hashes[name] for name in touched)
        except (SettingsError, OSError):
            return True


def stamps_of(root: Path, folders: Iterable[str]) -> dict[str, str]:
    prefixes = {f"{folder}/" if folder else "" for folder in folders}
    return {entry.key: entry.stamp for prefix in sorted(prefixes) for entry in LocalBackend(root).list(prefix)}


@cache
def _gathering_place() -> TemporaryDirectory[str]:
    return TemporaryDirectory(prefix="latentprep-checkpoint-")
