"""`runner: {kind: docker}`: one container for each batch, on the worker's Docker engine."""

import os
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from airflow.providers.docker.exceptions import DockerContainerFailedException
from airflow.providers.docker.operators.docker import DockerOperator
from airflow.sdk import Context
from docker.errors import APIError, NotFound
from docker.types import Mount

from latentprep.config.runners import Docker
from latentprep.executors import containers, workers
from latentprep.pipeline.run import Run
from latentprep.pipeline.step import Step
from latentprep.schema.errors import LatentprepError, PassingFault, SettingsError
from latentprep_operators import connections
from latentprep_operators.encode import CACHE, EncodeOperator, changed_runner
from latentprep_operators.mounts import folders_to_read

_NETWORK = "LATENTPREP_DOCKER_NETWORK"
_BATCH_LABEL = "latentprep.batch"
_GPU_LOCKS = Mount("/gpu-locks", "latentprep-gpu-locks")


class DockerEncodeOperator(EncodeOperator, DockerOperator):
    # All is set when the task runs, so that no path is taken for a template and no secret is rendered.
    template_fields = ()

    def __init__(self, **kwargs: Any) -> None:
        # We remove the container ourselves, after asking the engine how it ended.
        kwargs |= {"image": "", "auto_remove": "never", "mount_tmp_dir": False}
        super().__init__(**kwargs)

    def perform(self, run: Run, step: Step, context: Context) -> None:
        if not isinstance(runner := self.dataset.runner, Docker):
            raise changed_runner()
        self._name_container(run, context)
        self._describe_container(run, runner)
        self._remove_leftovers(run)
        try:
            DockerOperator.execute(self, context)
        except DockerContainerFailedException as failure:
            raise self._explained([*map(str, failure.logs or ())]) from None
        except APIError as error:
            raise containers.wrong_setting(error, runner.image) or error from None
        finally:
            self._remove_own()
        workers.require_finished(run, self.encoder, self.batch)

    def stop_work(self) -> None:
        with suppress(NotFound):  # after a timeout it has gone already
            DockerOperator.on_kill(self)
        self._remove_own()

    def _name_container(self, run: Run, context: Context) -> None:
        task = context["ti"]
        self.container_name = f"{task.dag_id}-{task.task_id}-{self.batch}-{run.id}"
        self.labels = {
            _BATCH_LABEL: self._batch_label(run),
            "latentprep.dataset": run.dataset.name,
            "airflow.dag_id": task.dag_id,
            "airflow.run_id": task.run_id,
            "airflow.task_id": task.task_id,
            "airflow.map_index": str(self.batch),
            "airflow.try_number": str(task.try_number),
        }

    def _batch_label(self, run: Run) -> str:
        return f"{run.id}/{self.encoder}/{self.batch}"

    def _describe_container(self, run: Run, runner: Docker) -> None:
        self.docker_url = runner.docker_url or self.docker_url
        self.image, self.docker_conn_id, self.shm_size = runner.image, runner.docker_conn_id, int(runner.shm_size)
        self.command = workers.command(run, self.encoder, self.batch)
        # The worker's own user can read the source, and must be able to delete what the container writes.
        self.user = runner.user or f"{os.getuid()}:{os.getgid()}"
        # A cache for each user, since none can write in another's folders.
        cache = f"{CACHE}/{self.user.partition(':')[0]}"
        caches = {"HF_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": f"{cache}/compiled"}
        self.environment = connections.plain_variables(self.dataset) | caches
        self._private_environment = connections.secret_variables(self.dataset, with_s3_keys=True)
        s3_host = urlsplit(self.environment.get("AWS_ENDPOINT_URL", "")).hostname
        to_reach_s3 = "host" if s3_host in ("localhost", "127.0.0.1") else None
        self.network_mode = runner.network or os.environ.get(_NETWORK) or to_reach_s3

        spec = run.dataset.recipe.encoder(self.encoder)
        self.cpus = spec.cores  # a weight when the host's cores are short, and no limit
        folders = folders_to_read(run, spec, self.batch)
        self.mounts = [Mount(CACHE, runner.cache_volume)]
        self.mounts += [Mount(str(folder), str(folder.resolve()), "bind", read_only=True) for folder in folders]
        if not run.dataset.output.startswith("s3://"):
            self.mounts.append(Mount(run.dataset.output, run.dataset.output, "bind"))
        if run.dataset.device_of(self.encoder) != "cpu":
            self.device_requests = [containers.gpu_request(runner)]
            self.mounts.append(_GPU_LOCKS)

    def _explained(self, lines: list[str]) -> LatentprepError:
        try:
            state = self.cli.inspect_container(self.container["Id"])["State"]
        except NotFound:
            return PassingFault(f"The container {self.container_name} was removed before it had finished.")
        if state["ExitCode"] == workers.REFUSED and lines and lines[-1].startswith("error: "):
            return SettingsError(f"The container refused the work: {lines[-1]}")
        return PassingFault(f"The container of {self.image} {containers.how_it_failed(state, lines)}")

    def _remove_leftovers(self, run: Run) -> None:
        """Removes this batch's earlier containers. A worker that is killed hard leaves one running, with a GPU."""
        for container in self.cli.containers(all=True, filters={"label": f"{_BATCH_LABEL}={self._batch_label(run)}"}):
            self.log.warning("Removing the container %s, which an earlier try left.", container["Id"][:12])
            self._remove(container["Id"])

    def _remove_own(self) -> None:
        if self.container:
            self._remove(self.container["Id"])

    def _remove(self, container: str) -> None:
        try:
            self.cli.remove_container(container, force=True)
        except APIError as error:
            if error.status_code not in (404, 409):  # it has gone, or is being removed already
                raise
