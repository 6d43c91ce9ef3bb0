"""Checkpoints on the Hugging Face hub."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, RepoFile, constants, get_session, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status  # type: ignore[attr-defined]

from latentprep.schema.errors import PassingFault, SettingsError
from latentprep.store.local import LocalBackend


class HubFile(NamedTuple):
    size: int
    sha256: str | None  # the hub knows it only for large files


def list_files(repo: str) -> tuple[str, dict[str, HubFile]]:
    """Gives the newest commit, and its files by name."""
    with _errors(repo):
        api = HfApi()
        commit = str(api.model_info(repo).sha)
        entries = api.list_repo_tree(repo, revision=commit, recursive=True)
        files = [entry for entry in entries if isinstance(entry, RepoFile)]
    return commit, {file.path: HubFile(file.size, file.lfs.sha256 if file.lfs else None) for file in files}


def download(repo: str, commit: str, names: Iterable[str]) -> Path:
    """Fetches these files, unless they are in the hub's cache, and gives the checkpoint's folder there."""
    with _errors(repo):
        paths = {name: Path(hf_hub_download(repo, name, revision=commit)) for name in names}
    name, path = paths.popitem()
    return path.parents[name.count("/")]


def cache_folder() -> Path:
    return Path(constants.HF_HUB_CACHE)


def cached(repo: str, commit: str, name: str) -> Path | None:
    path = try_to_load_from_cache(repo, name, revision=commit)
    return Path(path) if isinstance(path, str) else None


def read_range(repo: str, commit: str, name: str, start: int, size: int) -> bytes:
    """Reads a part of a file. A mirror that knows no ranges sends it from the start, and is cut off."""
    if path := cached(repo, commit, name):
        return LocalBackend(path.parent).read_range(path.name, start, size)
    url = hf_hub_url(repo, name, revision=commit)
    headers = build_hf_headers() | {"Range": f"bytes={start}-{start + size - 1}", "Accept-Encoding": "identity"}
    with _errors(repo), get_session().stream("GET", url, headers=headers, follow_redirects=True, timeout=60) as reply:
        hf_raise_for_status(reply)
        skipped, found = 0 if reply.status_code == HTTPStatus.PARTIAL_CONTENT else start, bytearray()
        for piece in reply.iter_bytes():
            found += piece[skipped:]
            skipped = max(0, skipped - len(piece))
            if len(found) >= size:
                break
    return bytes(found[:size])


@contextmanager
def _errors(repo: str) -> Iterator[None]:
    try:
        yield
    except HfHubHTTPError as error:
        status = error.response.status_code
        if status in (401, 403, 404):
            raise SettingsError(
                f"checkpoint: {repo} is not a folder, and the hub refused it ({status}). "
                "Check the name, or set HF_TOKEN if the model is gated or private."
            ) from error
        raise PassingFault(f"The hub answered {status} for {repo}.") from error
    except Exception as error:  # its HTTP client's errors share no root with its own
        raise PassingFault(
            f"{repo} could not be fetched from the hub: {str(error).rstrip('.')}. "
            "To work offline, set checkpoint to a folder. For a trial, `latentprep tiny-checkpoint` writes one."
        ) from error
