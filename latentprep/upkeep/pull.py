"""`latentprep pull`: one version as a local folder that FastVideo can read."""

import fcntl
import os
import shutil
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import compress
from pathlib import Path

from latentprep.schema.errors import DataError, Missing, PassingFault, SettingsError
from latentprep.schema.hashing import file_sha256
from latentprep.schema.progress import Progress
from latentprep.store.backend import Backend
from latentprep.store.shards import Shard
from latentprep.store.versions import EMPTY_CAPTION, FOOTERS, MARKER, Version, Versions

_FASTVIDEO_CACHE = "map_style_cache"
_DOWNLOADS = 4  # at once; a large file is also fetched in several parts


@dataclass(frozen=True)
class Pulled:
    version: Version
    downloaded: int  # shards; the rest were here already


def pull(store: Backend, folder: Path, number: int | None, progress: Progress) -> Pulled:
    """The folder is built beside its place and then moved in, so it is whole, of one version, or absent."""
    version = Versions(store).get(number)
    folder = folder.resolve()
    staging, retired = (folder.with_name(f".{folder.name}.{state}") for state in ("partial", "old"))
    try:
        with _alone_in(folder.parent):
            _require_ours(folder)
            if _holds(folder, version):  # a job may be reading it
                return Pulled(version, 0)
            staging.mkdir(exist_ok=True)
            earlier = [retired, *(marker.parent for marker in folder.parent.glob(f"*/{MARKER}"))]
            progress.expect("pull", len(version.shards))
            with ThreadPoolExecutor(_DOWNLOADS) as pool:
                downloaded = sum(pool.map(lambda s: _fetch(store, s, staging, earlier, progress), version.shards))
            _remove_all_but(staging, {staging / shard.name for shard in version.shards})
            if version.empty_caption:
                (staging / EMPTY_CAPTION).write_bytes(Versions(store).read_file(version.empty_caption))
            if version.footers:
                with suppress(DataError, Missing):  # a reader can do without
                    (staging / FOOTERS).write_bytes(Versions(store).read_file(version.footers))
            (staging / MARKER).write_bytes(version.dump())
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
    return Pulled(version, downloaded)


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


def pulled_version(folder: Path) -> Version | None:
    marker = folder / MARKER
    return Version.parse(marker.read_bytes(), str(marker)) if marker.is_file() else None


def unsound_shards(folder: Path, version: Version) -> list[Shard]:
    def is_unsound(shard: Shard) -> bool:
        return not (folder / shard.name).is_file() or file_sha256(folder / shard.name) != shard.sha256

    with ThreadPoolExecutor(_DOWNLOADS) as pool:
        return list(compress(version.shards, pool.map(is_unsound, version.shards)))


def _holds(folder: Path, version: Version) -> bool:
    if pulled_version(folder) != version:
        return False
    path, key = folder / EMPTY_CAPTION, version.empty_caption
    return (not key or (path.is_file() and file_sha256(path) in key)) and not unsound_shards(folder, version)


def _require_ours(folder: Path) -> None:
    if folder.is_file() or folder.is_mount() or Path.cwd().is_relative_to(folder):
        raise SettingsError(f"{folder} cannot be replaced as a whole. Name a new folder, such as one inside it.")
    ours = {folder / MARKER}
    if earlier := pulled_version(folder):
        ours |= {folder / EMPTY_CAPTION, folder / FOOTERS, *(folder / shard.name for shard in earlier.shards)}
    for path in folder.rglob("*"):
        if not path.is_dir() and path not in ours and not (len(ours) > 1 and path.parent.name == _FASTVIDEO_CACHE):
            raise SettingsError(
                f"{folder} holds {path.relative_to(folder)}, which no pull put there. Name a new folder."
            )


def _fetch(store: Backend, shard: Shard, staging: Path, earlier: list[Path], progress: Progress) -> bool:
    """Puts a shard in the staging folder, from an earlier pull if it can. Gives True if it had to download it."""
    path = staging / shard.name
    path.parent.mkdir(exist_ok=True)
    copies = (folder / shard.name for folder in [staging, *earlier])
    copy = next((copy for copy in copies if copy.is_file() and file_sha256(copy) == shard.sha256), None)
    if copy != path:
        path.unlink(missing_ok=True)
        if copy:
            try:
                path.hardlink_to(copy)  # not a symbolic link: FastVideo resolves those
            except OSError:
                shutil.copyfile(copy, path)
        else:
            store.download(shard.key, path)
            if file_sha256(path) != shard.sha256:
                path.unlink()
                raise DataError(f"{store.url_of(shard.key)} is damaged: its SHA-256 is not the one in its name.")
    progress.advance("pull")
    return copy is None


def _remove_all_but(staging: Path, wanted: set[Path]) -> None:
    """Removes what an interrupted pull of another version left in the staging folder."""
    for path in sorted(staging.rglob("*"), reverse=True):
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
        elif not path.is_dir() and path not in wanted:
            path.unlink()
