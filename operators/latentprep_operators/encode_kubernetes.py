"""`runner: {kind: kubernetes}`: one pod for each batch."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator
from airflow.sdk import Context
from airflow.sdk.exceptions import AirflowSkipException
from kubernetes.client import ApiException

from latentprep.config.runners import Kubernetes
from latentprep.executors import workers
from latentprep.pipeline.run import Run
from latentprep.pipeline.step import Step
from latentprep.schema.errors import SettingsError
from latentprep.schema.hashing import digest
from latentprep_operators import connections
from latentprep_operators.encode import CACHE, EncodeOperator, changed_runner

_GPU = "nvidia.com/gpu"
_IMAGE_USER = 1000
_START_SECONDS = 1800  # the image has several gigabytes
_SCRATCH_BYTES = 4_000_000_000  # for the clips that are being decoded, compiled kernels and the log


class KubernetesEncodeOperator(EncodeOperator, KubernetesPodOperator):
    # All is set when the task runs, so that no path is taken for a template.
    template_fields = ()

    def __init__(self, **kwargs: Any) -> None:
        kwargs |= {"deferrable": False, "skip_on_exit_code": workers.REFUSED, "log_events_on_failure": True}
        super().__init__(startup_timeout_seconds=_START_SECONDS, **kwargs)

    def perform(self, run: Run, step: Step, context: Context) -> None:
        if not isinstance(runner := self.dataset.runner, Kubernetes):
            raise changed_runner()
        self.kubernetes_conn_id = runner.kubernetes_conn_id or self.kubernetes_conn_id
        self.namespace = runner.namespace or self.hook.get_namespace() or self._incluster_namespace or "default"
        # With more batches than GPUs, waiting for a node is usual.
        self.schedule_timeout_seconds = math.ceil(runner.timeout_minutes * 60)
        # A retry takes up the pod of a worker that died. The label keeps it from that of a run with the same id.
        self.labels = {"latentprep-run": run.id}
        try:
            with self._secret_from_connections(run, runner) as secrets:
                self.pod_template_dict = self._pod(run, runner, [*secrets, *runner.secrets])
                KubernetesPodOperator.execute(self, context)
        except AirflowSkipException:
            raise SettingsError("The pod refused the work. The end of the task's log says why.") from None
        except ApiException as error:
            # A full quota is a 403 too, and passes.
            if error.status in (400, 403, 404, 422) and self.pod is None and "exceeded quota" not in str(error.body):
                raise SettingsError(f"runner: Kubernetes refused the request: {error.body}") from None
            raise
        workers.require_finished(run, self.encoder, self.batch)

    def stop_work(self) -> None:
        KubernetesPodOperator.on_kill(self)

    @contextmanager
    def _secret_from_connections(self, run: Run, runner: Kubernetes) -> Iterator[list[str]]:
        """A pod's spec is widely readable, so keys go in a Secret that lasts as long as the task."""
        has_own_keys = bool(runner.secrets or runner.service_account)
        values = connections.secret_variables(self.dataset, bool(self.dataset.aws_conn_id) and not has_own_keys)
        if not values:
            yield []
            return
        name = f"latentprep-{digest(run.id, self.encoder, self.batch)}"
        self._delete_secret(name)  # a dead worker's
        secret = {"metadata": {"name": name, "labels": self.labels}, "stringData": values}
        self.client.create_namespaced_secret(self.namespace, secret)
        try:
            yield [name]
        finally:
            with suppress(ApiException):
                self._delete_secret(name)

    def _delete_secret(self, name: str) -> None:
        try:
            self.client.delete_namespaced_secret(name, self.namespace)
        except ApiException as error:
            if error.status != 404:
                raise

    def _ephemeral_storage(self, run: Run, runner: Kubernetes) -> int:
        """A node that runs short of disk first evicts the pods that use more than they asked for."""
        if runner.cache_volume:
            return _SCRATCH_BYTES
        checkpoint, spec = run.settings.checkpoint, run.dataset.recipe.encoder(self.encoder)
        return _SCRATCH_BYTES + sum(checkpoint.downloads(checkpoint.files_of(spec)).values())

    def _pod(self, run: Run, runner: Kubernetes, secrets: list[str]) -> dict[str, Any]:
        """Describes the pod, within the `restricted` Pod Security Standard."""
        gpu = {} if run.dataset.device_of(self.encoder) == "cpu" else {_GPU: "1"}
        cache = (
            {"persistentVolumeClaim": {"claimName": runner.cache_volume}} if runner.cache_volume else {"emptyDir": {}}
        )
        volumes, mounts = [{"name": "cache", **cache}], [{"name": "cache", "mountPath": CACHE, "readOnly": False}]
        for index, (folder, claim) in enumerate(runner.volumes.items()):
            volumes.append({"name": f"data-{index}", "persistentVolumeClaim": {"claimName": claim, "readOnly": True}})
            mounts.append({"name": f"data-{index}", "mountPath": folder, "readOnly": True})
        storage = self._ephemeral_storage(run, runner)
        cpus = runner.cpus_for(run.dataset.recipe.encoder(self.encoder).cores)
        requests = {"cpu": f"{cpus:g}", "memory": str(int(runner.memory)), "ephemeral-storage": str(storage)}
        container = {
            "name": self.base_container_name,
            "image": runner.image,
            "args": workers.command(run, self.encoder, self.batch),
            "env": [
                {"name": name, "value": value} for name, value in connections.plain_variables(self.dataset).items()
            ],
            "envFrom": [{"secretRef": {"name": name}} for name in secrets],
            "resources": {"requests": requests, "limits": gpu},
            "volumeMounts": mounts,
            "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        }
        tolerations = [toleration.model_dump(exclude_none=True) for toleration in runner.tolerations]
        spec = {
            "containers": [container],
            "volumes": volumes,
            "nodeSelector": runner.node_selector,
            "tolerations": tolerations + [{"key": name, "operator": "Exists", "effect": "NoSchedule"} for name in gpu],
            "serviceAccountName": runner.service_account,
            "automountServiceAccountToken": False,
            "imagePullSecrets": [{"name": name} for name in runner.image_pull_secrets],
            "activeDeadlineSeconds": math.ceil(runner.timeout_minutes * 60),  # ends it even if its worker has died
            "securityContext": {
                "runAsNonRoot": True,
                "fsGroup": _IMAGE_USER,
                "fsGroupChangePolicy": "OnRootMismatch",
                "seccompProfile": {"type": "RuntimeDefault"},
            },
        }
        return {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec}
