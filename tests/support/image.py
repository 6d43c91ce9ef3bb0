"""The encoder image without an engine: its Dockerfile's packages, variables and entry point, run as a subprocess.

There is no isolation. A bind mount has the same path on both sides, and a volume is a folder that is put into the
variables that name it.
"""

import json
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parents[2]
DOCKERFILE = (ROOT / "docker/encoder.Dockerfile").read_text()
PACKAGES = ROOT / ".tools/encoder-packages"


class Image:
    name = "latentprep-encoder"

    def __init__(self, folder):
        assert PACKAGES.is_dir(), "`make test-services` installs the image's packages"
        self.folder = folder
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
        install = ["install", "--quiet", "--no-deps", ROOT]
        subprocess.run([sys.executable, "-m", "pip", "--python", folder / "bin/python", *install], check=True)
        self.site = Path(sysconfig.get_path("purelib", vars={"base": folder}))
        (self.site / "image.pth").write_text(str(PACKAGES))
        self.variables = dict(re.findall(r"^ENV (\w+)=(\S+)$", DOCKERFILE, re.MULTILINE))
        self.entry_point = json.loads(re.search(r"^ENTRYPOINT (.+)$", DOCKERFILE, re.MULTILINE)[1])

    def start(self, arguments, variables, volumes):
        """`volumes` maps mount points to folders."""
        environment = {"PATH": str(self.folder / "bin"), "AWS_EC2_METADATA_DISABLED": "true", "OMP_NUM_THREADS": "1"}
        for name, value in (self.variables | variables).items():
            inside = next((point for point in volumes if Path(value).is_relative_to(point)), None)
            environment[name] = str(volumes[inside] / Path(value).relative_to(inside)) if inside else value
        environment.setdefault("AWS_ENDPOINT_URL", "http://127.0.0.1:1")  # never a real cloud
        return subprocess.Popen(
            [*self.entry_point, *arguments],
            env=environment,
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
        )
