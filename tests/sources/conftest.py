from dataclasses import replace

import pytest

from latentprep.recipes.dataset import Dataset
from latentprep.sources.scanning import Scanner
from latentprep.store.locations import open_backend


@pytest.fixture
def read(tmp_path):
    """Writes files under source/, and lists that folder or a manifest in it."""

    def read(files, within="", **manifest):
        for name, content in files.items():
            path = tmp_path / "source" / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        settings = {"name": "d", "source": f"source/{within}", "output": "out", "manifest": manifest}
        dataset = Dataset.parse(settings, tmp_path)
        scanner = Scanner(dataset, dataset.recipe.manifest_keys, open_backend(dataset.output), open_backend)
        found = scanner.pair_with_captions()
        return replace(found, samples=list(found.samples), files=list(found.files))

    return read
