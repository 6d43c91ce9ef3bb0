"""What the two images hold, and what `latentprep doctor` finds in them."""

import json
from importlib.util import find_spec
from pathlib import Path

import pytest
from docker.types import Mount
from typer.testing import CliRunner

from latentprep.cli import app
from tests.support.engine import IMAGE

pytestmark = pytest.mark.engine
AIRFLOW = "latentprep-airflow:test"

# Builds what Triton builds at its first use on a GPU: its C module, which links to the driver, and a kernel.
TRITON_TRIAL = """
import subprocess, triton, triton.language as tl
from pathlib import Path
from triton.backends.compiler import GPUTarget
from triton.backends.nvidia import driver
from triton.runtime.build import _build

subprocess.run(["gcc", "-shared", "-xc", "/dev/null", "-o", "/usr/local/nvidia/lib64/libcuda.so.1"], check=True)
source = str(Path(driver.dirname, "driver.c"))
_build("cuda_utils", source, "/tmp", driver.library_dirs(), driver.include_dirs, driver.libraries, [])

@triton.jit
def double(values):
    tl.store(values, 2 * tl.load(values))

kernel = triton.compile(triton.compiler.ASTSource(double, {"values": "*fp32"}), GPUTarget("cuda", 90, 32))
print("built", kernel.asm["cubin"][1:4].decode())
"""


def test_the_images_share_pytorch_and_end_with_a_small_layer_of_code(engine):
    for name in (IMAGE, AIRFLOW):
        last = next(step for step in engine.client.images.get(name).history() if step["Size"])
        assert ("COPY" in last["CreatedBy"], last["Size"] < 5_000_000) == (True, True)
    layers = [engine.client.images.get(name).attrs["RootFS"]["Layers"] for name in (IMAGE, AIRFLOW)]
    own = [len([layer for layer in one if layer not in other]) for one, other in (layers, layers[::-1])]
    assert own[0] <= 2  # the compiler, and the code
    assert own[1] <= 4  # Airflow's list, its packages, the DAG file, and the code


def test_the_encoder_image_has_no_airflow_and_neither_has_the_source_tree(engine):
    assert "No module named 'airflow'" in engine.run(["-c", "import airflow"], entrypoint="python")[1]
    assert [engine.run(["-e", "/src"], image, entrypoint="test")[0] for image in (IMAGE, AIRFLOW)] == [1, 1]


@pytest.mark.skipif(not find_spec("triton"), reason="this build of PyTorch has no Triton to lend to the image")
def test_any_user_can_compile_tritons_kernels_against_a_driver_where_gke_mounts_it(engine, tmp_path):
    (trial := tmp_path / "trial.py").write_text(TRITON_TRIAL)
    triton = str(Path(find_spec("triton").origin).parent)
    status, output = engine.run(
        ["/trial/trial.py"],
        entrypoint="python",
        user="4321:4321",
        environment={"TRITON_BACKENDS_IN_TREE": "1"},  # since it is mounted, and not installed
        tmpfs={"/usr/local/nvidia/lib64": "mode=1777"},
        mounts=[Mount("/trial/trial.py", str(trial), "bind", True), Mount("/trial/triton", triton, "bind", True)],
    )
    assert (status, output.splitlines()[-1]) == (0, "built ELF"), output


def doctor(project):
    result = CliRunner().invoke(app, ["doctor", str(project.file), "--json"])
    findings = json.loads(result.stdout)["findings"]
    return {found["subject"]: found["detail"] for found in findings if found["state"] == "problem"}, findings


def test_the_doctor_examines_the_machine_from_inside_a_container(project, engine):
    problems, findings = doctor(project.add_three().set(runner=engine.runner()))
    states = {found["subject"]: found["state"] for found in findings}
    assert (problems, len(engine.created), engine.present) == ({}, 1, [])
    assert [states[subject] for subject in ("engine", "image", "device", "memory", "compiler")] == ["ok"] * 5


def test_the_doctor_finds_an_image_that_is_absent_broken_or_of_another_release(project, engine, monkeypatch):
    project.add_three()
    assert "has no image absent" in doctor(project.set(runner=engine.runner(image="absent")))[0]["image"]
    broken = engine.image_with('ENTRYPOINT ["python", "-c", "import gone"]')
    assert "No module named 'gone'" in doctor(project.set(runner=engine.runner(image=broken)))[0]["image"]
    monkeypatch.setattr("latentprep.doctor.engine.DECODER_REVISION", 99)  # here, and not in the container
    assert "Build it again from this release" in doctor(project.set(runner=engine.runner()))[0]["image"]
    assert engine.present == []
