"""What the Docker operator and `latentprep doctor` both ask of a Docker engine, and what its answers mean.

The operator, in latentprep_operators.encode_docker, starts the containers. This module needs the `docker` extra.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from docker.errors import APIError
from docker.types import DeviceRequest

from latentprep.config.runners import Docker
from latentprep.schema.errors import SettingsError

_NO_GPU = ("could not select device driver", "nvidia-container-cli", "gpu vendor")  # in the engine's error
_LINES_SHOWN, _LONGEST_LINE = 12, 250
_KILLED = 137  # 128 + SIGKILL


def gpu_request(runner: Docker) -> DeviceRequest:
    """Asked for one GPU, Docker gives every container the first. So each sees them all, and claims a free one."""
    which = {"device_ids": list(runner.gpu_ids)} if runner.gpu_ids else {"count": -1}
    return DeviceRequest(capabilities=[["gpu"]], **which)


def wrong_setting(error: APIError, image: str) -> SettingsError | None:
    """What is wrong with the runner, or None if the engine's error may pass."""
    said = str(error.explanation)
    if any(sign in said.lower() for sign in _NO_GPU):
        advice = "Install the NVIDIA Container Toolkit, or set `gpus: 0`."
        return SettingsError(f"runner: Docker has no GPU to give ({said}). {advice}")
    is_refused = error.status_code in (400, 403, 404) and "no such container" not in said.lower()
    if is_refused or "manifest unknown" in said:  # some engines pass a registry's 404 on as a 500
        return SettingsError(f"runner: Docker cannot make a container from {image}: {said}")
    return None


def how_it_failed(state: Mapping[str, Any], lines: Sequence[str]) -> str:
    """Describes a container that failed, from the State that the engine keeps of it and from its output."""
    if state["OOMKilled"]:
        ending = "was killed because it ran out of memory. Give Docker more, or run fewer encoders at once on this host"
    elif state["ExitCode"] == _KILLED:
        ending = "was killed, by `docker kill` or because its host ran out of memory"
    else:
        ending = f"ended with status {state['ExitCode']}"
    last = [f"  {line[:_LONGEST_LINE]}" for line in lines if line][-_LINES_SHOWN:]
    return "\n".join([f"{ending}. {'Its last lines:' if last else 'It printed nothing.'}", *last])
