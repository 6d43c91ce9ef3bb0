import shutil

import pytest

from tests.support.image_project import as_image_project
from tests.support.image_rows import RowMaker
from tests.support.project import Project


@pytest.fixture(scope="session")
def image_checkpoint(tiny_checkpoints):
    return tiny_checkpoints("hunyuan-image-3")


@pytest.fixture(scope="session")
def make_row(image_checkpoint, tmp_path_factory):
    return RowMaker(image_checkpoint, tmp_path_factory.mktemp("store"))


@pytest.fixture
def project(project, image_checkpoint):
    return as_image_project(project, image_checkpoint)


@pytest.fixture(scope="session")
def features(image_checkpoint, tmp_path_factory):
    project = as_image_project(Project(tmp_path_factory.mktemp("encoded"), image_checkpoint), image_checkpoint)
    project.run()
    return project.folder / "out/features"


@pytest.fixture
def encoded(project, features):
    """Its images have been through the encoders, and nothing is published."""
    shutil.copytree(features, project.folder / "out/features")
