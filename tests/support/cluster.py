"""A real kube-apiserver on loopback. It has no nodes, so a thread runs its pods on the Docker engine."""

import base64
import json
import threading
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from kubernetes import client, config
from ruamel.yaml import YAML

from tests.support.compose import ROOT
from tests.support.servers import free_port, process, wait_for

NAMESPACE = "encoders"


def _kubeconfig(folder, port, user):
    cluster = {"server": f"https://127.0.0.1:{port}", "certificate-authority": str(folder / "apiserver.crt")}
    context = {"cluster": "test", "user": user, "namespace": NAMESPACE}
    content = {
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": user, "user": {"token": f"{user}-token"}}],
        "contexts": [{"name": "test", "context": context}],
        "current-context": "test",
    }
    (folder / user).write_text(json.dumps(content))
    return folder / user


@contextmanager
def api_server(folder):
    """Yields an administrator's API, and the kubeconfig of a user who has only the role in docker/."""
    etcd, peer, port = (f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port())
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    (folder / "key").write_bytes(key)
    (folder / "tokens").write_text("admin-token,admin,1,system:masters\nairflow-token,airflow,2\n")
    options = {
        "etcd-servers": etcd,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": folder,
        "token-auth-file": folder / "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": "test",
        "service-account-key-file": folder / "key",
        "service-account-signing-key-file": folder / "key",
    }
    with ExitStack() as stack:
        urls = [f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}", f"--listen-peer-urls={peer}"]
        stack.enter_context(process(["etcd", f"--data-dir={folder / 'etcd'}", *urls]))
        stack.enter_context(process(["kube-apiserver", *(f"--{name}={value}" for name, value in options.items())]))
        wait_for((folder / "apiserver.key").exists, 60, "the API server's certificate")
        admin = config.new_client_from_config(str(_kubeconfig(folder, port, "admin")))
        core = client.CoreV1Api(admin)
        wait_for(lambda: core.read_namespace("default"), 120, "the API server", ignoring=Exception)
        _set_up(core, client.RbacAuthorizationV1Api(admin))
        yield core, _kubeconfig(folder, port, "airflow")


def _set_up(core, rbac):
    strictest = {"pod-security.kubernetes.io/enforce": "restricted"}
    core.create_namespace({"metadata": {"name": NAMESPACE, "labels": strictest}})
    for account in ("default", "encoder"):
        core.create_namespaced_service_account(NAMESPACE, {"metadata": {"name": account}})
    role = YAML(typ="safe").load(ROOT / "docker/kubernetes-role.yaml")
    rbac.create_namespaced_role(NAMESPACE, role)
    group = "rbac.authorization.k8s.io"
    binding = {
        "metadata": {"name": "airflow"},
        "roleRef": {"apiGroup": group, "kind": "Role", "name": role["metadata"]["name"]},
        "subjects": [{"apiGroup": group, "kind": "User", "name": "airflow"}],
    }
    rbac.create_namespaced_role_binding(NAMESPACE, binding)


class Node:
    def __init__(self, core, engine):
        self.core, self.engine = core, engine
        self.pods, self.output, self._stop = {}, "", threading.Event()  # pods: as the API server stored them

    def __enter__(self):
        self._thread = threading.Thread(target=self._serve)
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stop.set()
        self._thread.join()

    def _serve(self):
        while not self._stop.wait(0.2):
            for pod in self.core.list_namespaced_pod(NAMESPACE).items:
                if pod.metadata.name not in self.pods:
                    self.pods[pod.metadata.name] = self.core.api_client.sanitize_for_serialization(pod)
                    self._run(pod)

    def _run(self, pod):
        (container,), variables = pod.spec.containers, {}
        for source in container.env_from or []:
            secret = self.core.read_namespaced_secret(source.secret_ref.name, NAMESPACE)
            variables |= {name: base64.b64decode(value).decode() for name, value in secret.data.items()}
        variables |= {variable.name: variable.value for variable in container.env or []}
        # As the pod asks: no capabilities, and the image's own user. The tests' servers are on the host's loopback.
        options = {"environment": variables, "cap_drop": ["ALL"], "network_mode": "host"}
        exit_code, output = self.engine.run(container.args, container.image, **options)
        self.output += output
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        state = {"terminated": {"exitCode": exit_code, "startedAt": now, "finishedAt": now}}
        about = {"name": container.name, "image": container.image, "imageID": "", "ready": False, "restartCount": 0}
        status = {
            "phase": "Failed" if exit_code else "Succeeded",
            "containerStatuses": [about | {"state": state}],
        }
        self.core.patch_namespaced_pod_status(pod.metadata.name, NAMESPACE, {"status": status})
