import pytest

from tests.support.project import Project


@pytest.fixture(scope="session")
def published(tmp_path_factory, checkpoint):
    """24 rows in several shards: 15 wide, 6 tall and 3 long. Every third has quotes. Tests must not change it."""
    project = Project(tmp_path_factory.mktemp("published"), checkpoint).set(shard_size="60kB")
    for index in range(24):
        shape = {} if index < 15 else {"width": 32, "height": 48} if index < 21 else {"frames": 9}
        project.add(f"c{index}", f"Clip {index}{' again' * index}" + ' of "OPEN"' * (index % 3 == 0), **shape)
    project.run()
    return project
