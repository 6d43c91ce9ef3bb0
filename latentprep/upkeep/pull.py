"""`latentprep pull`: one version as a local folder that FastVideo can read."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from latentprep.schema.errors import DataError, LatentprepError, Missing, PassingFault, SettingsError
from latentprep.schema.hashing import file_sha256
from latentprep.schema.progress import Progress
from latentprep.store.backend import Backend, Overlay
from latentprep.store.parallel import ahead
from latentprep.store.shards import AT_ONCE, Shard
from latentprep.store.uses import ALL, only_split
from latentprep.store.version_file import (
    EMPTY_CAPTION,
    FOOTERS,
    MARKER,
    REJECTIONS,
    USES,
    WARNINGS,
    PulledVersion,
    Version,
)
from latentprep.store.versions import Versions
from latentprep.upkeep.live_copies import Copier, Copy, is_whole

_FASTVIDEO_CACHE = "map_style_cache"


@dataclass(frozen=True)
class Pulled:
    version: Version
    downloaded: int  # shards; the rest were here already
    bytes: int  # of the files, which have no dead rows


def pull(store: Backend, folder: Path, number: int | None, progress: Progress, split: str = ALL) -> Pulled:
    """The folder is built beside its place and then moved in, so it is whole, of one version, or absent."""
    version = Versions(store).get(number)
    if split != ALL:
        store = Overlay(store)
        version = only_split(store, version, split)
    folder = folder.resolve()
    staging, retired = (folder.with_name(f".{folder.name}.{state}") for state in ("partial", "old"))
    try:
        with _alone_in(folder.parent):
            _require_ours(folder)
            if held := _holding(folder, version):  # a job may be reading it
                return Pulled(version, 0, sum(file.bytes for _, file in held.shards_and_files))
            staging.mkdir(exist_ok=True)
            copier = Copier(store, staging, _earlier_copies([retired, *folder.parent.glob("*/")]))
            progress.expect("pull", len(version.shards))
            files, downloaded = [], 0
            for file, was_downloaded in ahead(copier.copy, version.shards, AT_ONCE, waiting=AT_ONCE):
                files.append(file)
                downloaded += was_downloaded
                progress.advance("pull")
            _remove_all_but(staging, {staging / file.name for file in files})
            for name, key in _small_files(version).items():
                (staging / name).write_bytes(Versions(store).read_file(key))
            for name, key in _optional_files(version).items():
                with suppress(DataError, Missing):
                    (staging / name).write_bytes(Versions(store).read_file(key))
            (staging / MARKER).write_bytes(PulledVersion(**version.model_dump(), files=tuple(files)).dump())
            shutil.rmtree(retired, ignore_errors=True)
            if folder.exists():
                folder.rename(retired)
            staging.rename(folder)
            shutil.rmtree(retired, ignore_errors=True)
    except PermissionError as error:
        raise SettingsError(
            f"{error.filename}: {error.strerror}. Pull must be able to write in {folder.parent}."
        ) from error
    except OSError as error:
        raise PassingFault(f"{error.filename or folder}: {error.strerror}. Pull again to go on from here.") from error
    return Pulled(version, downloaded, sum(file.bytes for file in files))


@contextmanager
def _alone_in(parent: Path) -> Iterator[None]:
    """Several ranks of one job may pull at once. They take turns, and all but the first find the work done."""
    parent.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # NFS cannot lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def pulled_version(folder: Path) -> PulledVersion | None:
    marker = folder / MARKER
    return PulledVersion.parse(marker.read_bytes(), str(marker)) if marker.is_file() else None


def unsound_files(folder: Path, pulled: PulledVersion) -> list[Shard]:
    files = [file for _, file in pulled.shards_and_files]
    sound = ahead(lambda file: is_whole(folder / file.name, file), files, AT_ONCE)
    return [file for file, is_sound in zip(files, sound, strict=True) if not is_sound]


def _holding(folder: Path, version: Version) -> PulledVersion | None:
    """Gives the folder's marker, if the folder has all of this version."""
    pulled = pulled_version(folder)
    if pulled is None or pulled.model_dump(exclude={"files"}) != version.model_dump():
        return None
    small = {folder / name: key for name, key in _small_files(version).items()}
    has_small_files = all(path.is_file() and file_sha256(path) in key for path, key in small.items())
    return pulled if has_small_files and not unsound_files(folder, pulled) else None


def _small_files(version: Version) -> dict[str, str]:
    """The keys of the files that a loader cannot do without, by their names in the folder."""
    return {name: key for name, key in ((EMPTY_CAPTION, version.empty_caption), (USES, version.uses)) if key}


def _optional_files(version: Version) -> dict[str, str]:
    """The same for those that only make a loader start sooner, or tell `show` and `explain` more."""
    keys = {FOOTERS: version.footers, REJECTIONS: version.rejections, WARNINGS: version.warnings}
    return {name: key for name, key in keys.items() if key}


def _earlier_copies(folders: list[Path]) -> Iterator[Copy]:
    for folder in folders:
        with suppress(LatentprepError, OSError):  # a neighbour's folder may be unreadable, or of a later release
            if pulled := pulled_version(folder):
                yield from (Copy(shard, file, folder) for shard, file in pulled.shards_and_files)


def _require_ours(folder: Path) -> None:
    if folder.is_file() or folder.is_mount() or Path.cwd().is_relative_to(folder):
        raise SettingsError(f"{folder} cannot be replaced as a whole. Name a new folder, such as one inside it.")
    ours = {folder / MARKER}
    if earlier := pulled_version(folder):
        ours |= {
            *(folder / name for name in (EMPTY_CAPTION, USES, FOOTERS, REJECTIONS, WARNINGS)),
            *(folder / shard.name for _, shard in earlier.shards_and_files),
        }
    for path in folder.rglob("*"):
        if not path.is_dir() and path not in ours and not (len(ours) > 1 and path.parent.name == _FASTVIDEO_CACHE):
            raise SettingsError(
                f"{folder} holds {path.relative_to(folder)}, which no pull put there. Name a new folder."
            )


def _remove_all_but(staging: Path, wanted: set[Path]) -> None:
    """Removes the notes in the staging folder, and what an interrupted pull of another version left there."""
    for path in sorted(staging.rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
        elif not path.is_dir() and path not in wanted:
            path.unlink()
