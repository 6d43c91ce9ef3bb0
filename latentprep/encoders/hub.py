"""Checkpoints on the Hugging Face hub."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import HfApi, RepoFile, constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import HfHubHTTPError

from latentprep.schema.errors import PassingFault, SettingsError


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


def is_cached(repo: str, commit: str, name: str) -> bool:
    return isinstance(try_to_load_from_cache(repo, name, revision=commit), str)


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
            f"{repo} could not be fetched from the hub: {error}. To work offline, set checkpoint to a folder."
        ) from error
