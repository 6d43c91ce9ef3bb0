"""Checkpoints on the Hugging Face hub."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import HfApi, RepoFile, hf_hub_download
from huggingface_hub.errors import HfHubHTTPError

from latentprep.errors import PassingFault, SettingsError


def list_files(repo: str) -> tuple[str, dict[str, str | None]]:
    """The newest commit, and each of its files with its SHA-256. The hub knows that only for large files."""
    with _errors(repo):
        api = HfApi()
        commit = str(api.model_info(repo).sha)
        entries = api.list_repo_tree(repo, revision=commit, recursive=True)
        return commit, {e.path: e.lfs.sha256 if e.lfs else None for e in entries if isinstance(e, RepoFile)}


def download(repo: str, commit: str, names: Iterable[str]) -> Path:
    """Fetch these files, unless they are in the hub's cache, and return the checkpoint's folder there."""
    with _errors(repo):
        paths = {name: Path(hf_hub_download(repo, name, revision=commit)) for name in names}
    name, path = paths.popitem()
    return path.parents[name.count("/")]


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
