import pytest

from tests.support.image_project import as_image_project
from tests.support.image_rows import RowMaker


@pytest.fixture(scope="session")
def image_checkpoint(tiny_checkpoints):
    return tiny_checkpoints("hunyuan-image-3")


@pytest.fixture(scope="session")
def make_row(image_checkpoint, tmp_path_factory):
    return RowMaker(image_checkpoint, tmp_path_factory.mktemp("store"))


@pytest.fixture
def project(project, image_checkpoint):
    return as_image_project(project, image_checkpoint)
