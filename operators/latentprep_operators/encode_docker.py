"""`runner: {kind: docker}`: one container for each batch, on the worker's Docker engine."""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from airflow.providers.docker.exceptions import DockerContainerFailedSkipException
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.sdk import Context
from docker.errors import APIError, NotFound
from docker.types import DeviceRequest, Mount

from latentprep import workers
from latentprep.errors import SettingsError
from latentprep.runners import Docker
from latentprep.steps.run import Run
from latentprep_operators import connections
from latentprep_operators.encode import CACHE, EncodeOperator, changed_runner
from latentprep_operators.mounts import folders_to_read

_NETWORK = "LATENTPREP_DOCKER_NETWORK"
_LABEL = "latentprep.batch"
_GPU_LOCKS = Mount("/gpu-locks", "latentprep-gpu-locks")
_NO_GPU = ("could not select device driver", "nvidia-container-cli", "gpu vendor")  # in the engine's error


class DockerEncodeOperator(EncodeOperator, DockerOperator):
    # All is set when the task runs, so that no path is taken for a template and no secret is rendered.
    template_fields = ()

    def __init__(self, **kwargs: Any) -> None:
        # Only "force" removes a container that timed out.
        kwargs |= {"image": "", "auto_remove": "force", "mount_tmp_dir": False, "skip_on_exit_code": workers.REFUSED}
        super().__init__(**kwargs)

    def step(self, run: Run, context: Context) -> None:
        if not isinstance(runner := self.dataset.runner, Docker):
            raise changed_runner()
        self._describe_container(run, runner)
        self._remove_leftovers()
        try:
            DockerOperator.execute(self, context)
        except DockerContainerFailedSkipException as refusal:
            raise SettingsError(
                f"The container refused the work: {' '.join(map(str, (refusal.logs or [])[-1:]))}"
            ) from None
        except APIError as error:
            raise self._explained(error) from None
        workers.require_finished(run, self.encoder, self.batch)

    def on_kill(self) -> None:
        with suppress(NotFound):  # after a timeout it has gone already
            DockerOperator.on_kill(self)

    def _describe_container(self, run: Run, runner: Docker) -> None:
        self.docker_url = runner.docker_url or self.docker_url
        self.image, self.docker_conn_id, self.shm_size = runner.image, runner.docker_conn_id, int(runner.shm_size)
        self.command = workers.command(run, self.encoder, self.batch)
        self.labels = {_LABEL: f"{run.id}/{self.encoder}/{self.batch}"}
        # The worker's own user can read the source, and must be able to delete what the container writes.
        self.user = runner.user or f"{os.getuid()}:{os.getgid()}"
        # A cache for each user, since none can write in another's folders.
        cache = f"{CACHE}/{self.user.partition(':')[0]}"
        caches = {"HF_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/compiled"}
        self.environment = connections.plain_variables(self.dataset) | caches
        self._private_environment = connections.s3_secrets(self.dataset) | connections.hub_secrets(self.dataset)
        s3_is_on_loopback = urlsplit(self.environment.get("AWS_ENDPOINT_URL", "")).hostname in (
            "localhost",
            "127.0.0.1",
        )
        self.network_mode = runner.network or os.environ.get(_NETWORK) or ("host" if s3_is_on_loopback else None)

        folders = folders_to_read(run, run.dataset.recipe.encoder(self.encoder), self.batch)
        self.mounts = [Mount(CACHE, runner.cache_volume)]
        self.mounts += [Mount(str(folder), str(folder.resolve()), "bind", read_only=True) for folder in folders]
        if not run.dataset.output.startswith("s3://"):
            self.mounts.append(Mount(run.dataset.output, run.dataset.output, "bind"))
        if run.dataset.device_of(self.encoder) != "cpu":
            # Asked for one GPU, Docker gives every container the first. So each sees them all, and claims a free one.
            which = {"device_ids": list(runner.gpu_ids)} if runner.gpu_ids else {"count": -1}
            self.device_requests = [DeviceRequest(capabilities=[["gpu"]], **which)]
            self.mounts.append(_GPU_LOCKS)

    def _remove_leftovers(self) -> None:
        """A worker that is killed hard leaves its container running, with a GPU."""
        assert isinstance(self.labels, dict)
        for container in self.cli.containers(all=True, filters={"label": f"{_LABEL}={self.labels[_LABEL]}"}):
            self.log.warning("Removing the container %s, which an earlier try left.", container["Id"][:12])
            with suppress(NotFound):
                self.cli.remove_container(container["Id"], force=True)

    def _explained(self, error: APIError) -> Exception:
        said = str(error.explanation)
        if any(sign in said.lower() for sign in _NO_GPU):
            advice = "Install the NVIDIA Container Toolkit, or set `gpus: 0`."
            return SettingsError(f"runner: Docker has no GPU to give ({said}). {advice}")
        if self.container is None and error.status_code in (400, 403, 404):
            return SettingsError(f"runner: Docker cannot make a container from {self.image}: {said}")
        unexplained: Exception = error
        return unexplained
