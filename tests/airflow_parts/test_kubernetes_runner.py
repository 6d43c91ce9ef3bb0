"""The real KubernetesPodOperator, against a real API server that enforces the `restricted` security standard."""

import pytest

from tests.support import cluster, hub
from tests.support.cluster import NAMESPACE
from tests.support.engine import IMAGE
from tests.support.rows import assert_close_rows
from tests.support.servers import ACCESS_KEY, SECRET_KEY

pytestmark = pytest.mark.engine

RUNNER = {"kind": "kubernetes", "image": IMAGE, "namespace": NAMESPACE}


@pytest.fixture(scope="module")
def api_server(tmp_path_factory):
    with cluster.api_server(tmp_path_factory.mktemp("cluster")) as started:
        yield started


@pytest.fixture
def node(engine, api_server, monkeypatch):
    from kubernetes.config import kube_config

    core, kubeconfig = api_server
    monkeypatch.setenv("AIRFLOW_CONN_KUBERNETES_DEFAULT", f"kubernetes://?kube_config_path={kubeconfig}")
    monkeypatch.setattr(kube_config, "KUBE_CONFIG_DEFAULT_LOCATION", str(kubeconfig))
    with cluster.Node(core, engine) as running:
        yield running


def resources_of(pod):
    return pod["spec"]["containers"][0]["resources"]


def test_pods_give_the_local_runners_tensors_and_leave_no_secret(connected, node, run_dag, capfd, checkpoint):
    connected.set(runner=RUNNER | {"gpus": 0})
    result = run_dag()
    assert (result.state, len(node.pods)) == ("success", 3), node.output
    assert_close_rows(connected.rows(), connected.local_rows)
    requests = {pod["spec"]["containers"][0]["args"][3]: resources_of(pod)["requests"] for pod in node.pods.values()}
    weights = sum(path.stat().st_size for path in checkpoint.glob("vae/*") if path.name != "config.json")
    assert int(requests["vae"]["ephemeral-storage"]) == 4_000_000_000 + weights
    assert requests["vae"]["cpu"] == "4"
    places = str([result.serialized, result.rendered, result.xcoms, capfd.readouterr(), node.pods, node.output])
    assert [SECRET_KEY in places, hub.TOKEN in places] == [False, False]
    assert node.core.list_namespaced_secret(NAMESPACE).items == node.core.list_namespaced_pod(NAMESPACE).items == []


def test_a_gpu_pod_is_accepted_as_configured_and_fails_at_once_without_a_gpu(connected, node, run_dag, checkpoint):
    keys = {"AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY, "CUDA_VISIBLE_DEVICES": ""}
    node.core.create_namespaced_secret(NAMESPACE, {"metadata": {"name": "keys"}, "stringData": keys})
    toleration = {"key": "spot", "operator": "Equal", "value": "true", "effect": "NoSchedule"}
    runner = {
        "node_selector": {"gpu.present": True},
        "tolerations": [toleration | {"value": True}],
        "cache_volume": "models",
        "volumes": {str(checkpoint.parent): "shared"},
        "secrets": ["keys"],
        "service_account": "encoder",
        "image_pull_secrets": ["registry"],
        "timeout_minutes": 90,
    }
    connected.set(runner=RUNNER | runner, checkpoint=str(checkpoint), hub_conn_id=None)
    result = run_dag()
    node.core.delete_namespaced_secret("keys", NAMESPACE)
    assert (result.state, len(node.pods), node.output.count("finds no GPU")) == ("failed", 3, 3)

    spec = next(iter(node.pods.values()))["spec"]
    (container,) = spec["containers"]
    assert container["resources"]["limits"] == {"nvidia.com/gpu": "1"}
    assert container["resources"]["requests"]["ephemeral-storage"] == "4G"  # the weights are on a volume
    assert container["envFrom"] == [{"secretRef": {"name": "keys"}}]
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/cache", str(checkpoint.parent)]
    assert [volume["persistentVolumeClaim"]["claimName"] for volume in spec["volumes"]] == ["models", "shared"]
    assert (spec["nodeSelector"], spec["tolerations"][0]) == ({"gpu.present": "true"}, toleration)
    assert (spec["serviceAccountName"], spec["activeDeadlineSeconds"]) == ("encoder", 5400)
    assert spec["imagePullSecrets"] == [{"name": "registry"}]


def test_a_pod_that_the_cluster_refuses_fails_at_once_with_its_reason(connected, node, run_dag, capfd):
    connected.set(runner=RUNNER | {"service_account": "nobody"})
    result = run_dag()
    assert (result.state, result.tries["encode_vae"], node.pods) == ("failed", 1, {})
    assert "Kubernetes refused the request" in "".join(capfd.readouterr())
    assert node.core.list_namespaced_secret(NAMESPACE).items == []
