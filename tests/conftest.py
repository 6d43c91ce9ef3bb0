import gc
import os
import shutil
import signal
import tempfile
import uuid
from functools import cache
from pathlib import Path
from pkgutil import resolve_name

import pytest
from hypothesis import settings

from tests.support import servers

# Before anything reads them: no test may reach a real cloud, engine, cluster or Airflow.
SCRATCH = Path(tempfile.mkdtemp(prefix="latentprep-tests-"))
for name in [name for name in os.environ if name.startswith(("AWS_", "AIRFLOW"))]:
    del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID=servers.ACCESS_KEY,
    AWS_SECRET_ACCESS_KEY=servers.SECRET_KEY,
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL=f"http://127.0.0.1:{servers.free_port()}",
    AWS_CONFIG_FILE=str(SCRATCH / "no-config"),
    AWS_SHARED_CREDENTIALS_FILE=str(SCRATCH / "no-credentials"),
    DOCKER_HOST=f"unix://{SCRATCH}/no-docker.sock",
    KUBECONFIG=str(SCRATCH / "no-kubeconfig"),
    AIRFLOW_HOME=str(SCRATCH / "airflow"),
    AIRFLOW__CORE__DAGS_FOLDER=str(Path(__file__).parents[1] / "dags" / "latentprep_dags"),
    AIRFLOW__CORE__LOAD_EXAMPLES="false",
    LATENTPREP_S3_PATIENCE="1",
    OMP_NUM_THREADS="1",
)
# A shell has its background jobs ignore Ctrl-C, and so would every program that the tests start.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The longest first, so that no worker is left to finish one alone."""
    items.sort(key=lambda item: item.path.parent.name != "services" and item.path.name != "test_stack.py")


def pytest_unconfigure():
    shutil.rmtree(SCRATCH, ignore_errors=True)


@pytest.fixture(scope="session")
def tiny_checkpoints(tmp_path_factory):
    """Call with a recipe's name."""
    from latentprep.recipes import RECIPES
    from tests.support.toy import TOY

    @cache
    def write(recipe):
        folder = tmp_path_factory.mktemp("checkpoint")
        resolve_name((RECIPES | {"toy": TOY})[recipe].tiny_checkpoint)(folder, 0)
        return folder

    return write


@pytest.fixture(scope="session")
def checkpoint(tiny_checkpoints):
    return tiny_checkpoints("hunyuan-video-1.5")


@pytest.fixture
def project(tmp_path, checkpoint):
    from tests.support.project import Project

    return Project(tmp_path, checkpoint)


@pytest.fixture(scope="session")
def published_as(tmp_path_factory, tiny_checkpoints):
    """Call with a recipe's name. A video recipe gets three clips and a tall still. Tests must not change it."""
    from latentprep.recipes import get_recipe
    from latentprep.recipes.video import VideoRecipe
    from tests.support.image_project import write_image
    from tests.support.project import Project
    from tests.support.recipes import with_recipe

    @cache
    def publish(recipe):
        project = with_recipe(Project(tmp_path_factory.mktemp("rows"), None), recipe, tiny_checkpoints(recipe))
        if isinstance(get_recipe(recipe), VideoRecipe):
            write_image(project.source / "still.png", (64, 96))
            project.set(image={"sizes": ["64x96"]}).caption("still", "A still.")
        project.run()
        project.checkpoint = tiny_checkpoints(recipe)
        return project

    return publish


@pytest.fixture
def toy_project(tmp_path, tiny_checkpoints, monkeypatch):
    from latentprep.recipes import RECIPES
    from tests.support.project import Project
    from tests.support.toy import TOY

    monkeypatch.setitem(RECIPES, "toy", TOY)
    return Project(tmp_path, tiny_checkpoints("toy")).set(recipe="toy", video=None)


@pytest.fixture(autouse=True)
def _models(request, monkeypatch):
    """Only the tests of encoders and recipes, and those that ask for them, run real networks."""
    from tests.support import quick_models

    if request.node.get_closest_marker("automatic_check"):
        return
    is_asked = any(map(request.node.get_closest_marker, ["real_models", "engine"]))
    is_about_them = request.path.relative_to(Path(__file__).parent).parts[0] in ("encoders", "recipes", "services")
    if is_asked or (is_about_them and not request.node.get_closest_marker("quick_models")):
        quick_models.skip_the_automatic_check(monkeypatch.setattr)
    else:
        quick_models.install(monkeypatch.setattr)


@pytest.fixture(autouse=True)
def _no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)


@pytest.fixture(autouse=True, scope="module")
def _quick_collections():
    """torch and Airflow bring millions of objects, which each full garbage collection would go through."""
    gc.freeze()


@pytest.fixture
def steps(monkeypatch):
    from tests.support.project import StepHooks

    hooks = StepHooks(monkeypatch)
    yield hooks
    assert not hooks.waiting, "the test waited for a step that never ran"


@pytest.fixture
def calls(monkeypatch):
    from tests.support.project import EncoderCalls

    return EncoderCalls(monkeypatch)


@pytest.fixture(scope="session")
def moto():
    with servers.moto() as endpoint:
        yield endpoint


@pytest.fixture(scope="session")
def minio(tmp_path_factory):
    with servers.minio(tmp_path_factory.mktemp("minio")) as endpoint:
        yield endpoint


@pytest.fixture
def new_bucket(request, monkeypatch):
    """Call with "moto" or "minio". Points boto3 at that server, and gives the address of an empty bucket."""
    import boto3

    def create(server):
        monkeypatch.setenv("AWS_ENDPOINT_URL", request.getfixturevalue(server))
        name = uuid.uuid4().hex
        boto3.Session().client("s3").create_bucket(Bucket=name)
        return f"s3://{name}"

    return create


@pytest.fixture(params=["moto", pytest.param("minio", marks=pytest.mark.services)])
def bucket(request, new_bucket):
    return new_bucket(request.param)


@pytest.fixture(scope="session")
def real_samples():
    """Other projects' public test files, which this repository does not carry."""
    folder = Path(os.environ.get("LATENTPREP_TEST_SAMPLES", Path(__file__).parents[2] / "shared" / "samples"))
    if not folder.is_dir():
        pytest.skip("set LATENTPREP_TEST_SAMPLES to the folder of real sample files")
    return folder


@pytest.fixture
def engine(monkeypatch):
    from tests.support import engine

    if not engine.SOCKET:
        pytest.skip("run `make test-docker`")
    with engine.watching(monkeypatch) as watched:
        yield watched
