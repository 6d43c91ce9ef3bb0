"""The package as pip builds and installs it, away from the checkout. The other tests run an editable install."""

import os
import subprocess
import sys

import pytest

from tests.support.project import ROOT

PACKAGES = ["latentprep", "dags/latentprep_dags", "operators/latentprep_operators", "plugins/latentprep_plugins"]
WHAT_THE_DEMO_LOADS = """
import latentprep.local_airflow.demo, latentprep_dags.factory, sys
from importlib.metadata import distribution
(plugin,) = distribution("latentprep").entry_points.select(group="airflow.plugins")
plugin.load()
print(*(module.__file__ for name, module in sys.modules.items() if name.startswith("latentprep")), sep="\\n")
"""


def files_in(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.services  # pip fetches the build backend
def test_the_wheel_has_every_file_and_works_outside_the_checkout(tmp_path):
    site = tmp_path / "site"
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", site, ROOT]
    subprocess.run(install, check=True, timeout=600)
    # The build leaves out what git ignores, so a file that a git URL would not bring is missing here too.
    for package in PACKAGES:
        assert files_in(site / package.rpartition("/")[2]) == files_in(ROOT / package)

    def printed(*command):
        return subprocess.check_output(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)}, text=True)

    assert "Wrote made.yaml" in printed(site / "bin/latentprep", "init", "clips", "made")
    loaded = [line for line in printed(sys.executable, "-c", WHAT_THE_DEMO_LOADS).splitlines() if line.startswith("/")]
    assert {line.startswith(f"{site}/") for line in loaded} == {True}
