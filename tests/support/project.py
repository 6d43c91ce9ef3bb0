"""A source, a dataset file and an output, as a user would have them."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import chdir, contextmanager, redirect_stderr, redirect_stdout
from functools import cache, partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq
import torch

from latentprep.cli import main
from latentprep.encoders.spec import EncoderSpec
from latentprep.executors import in_process
from latentprep.pipeline.artifacts import Request
from latentprep.pipeline.run import Run
from latentprep.schema.progress import Progress
from latentprep.store.locations import open_backend
from latentprep.store.versions import Versions
from latentprep.upkeep.validate import validate
from tests.support.clips import noise, write_clip

ROOT = Path(__file__).parents[2]
PROGRAM = str(Path(sys.executable).with_name("latentprep"))


@cache
def _backend(location, _endpoint):
    """Making an S3 client takes longer than most of what a test does with it."""
    return open_backend(location)


class Project:
    def __init__(self, folder, checkpoint, name="signs"):
        self.folder, self.source, self.file = folder, folder / "clips", folder / f"{name}.yaml"
        self.source.mkdir(parents=True)
        self.settings = {
            "name": name,
            "source": str(self.source),
            "output": str(folder / "out"),
            "checkpoint": str(checkpoint),
            "precision": "float32",
            "video": {"sizes": ["48x32", "32x48"], "frames": [9, 5], "fps": 24},
        }
        self.set()

    def set(self, **settings):
        self.settings |= settings
        self.file.write_text(json.dumps(self.settings))  # JSON is YAML
        return self

    def add(self, name, caption=None, seed=None, **shape):
        frames = noise(seed or name, **shape)
        write_clip(self.source / f"{name}.mp4", frames)
        self.caption(name, f"A clip of {name}." if caption is None else caption)
        return frames

    def add_three(self):
        self.add("a", 'A sign reads "OPEN".')
        self.add("b", "A plain street.")
        self.add("c", "A door with “EXIT” above it, at the end of a long hall.")
        return self

    def add_lines(self, count, edited=()):
        """Many rows for little work: a manifest that gives one clip many captions."""
        if not (self.source / "clip.mp4").exists():
            write_clip(self.source / "clip.mp4", noise("clip"))
        captions = (f"{'Edited' if number in edited else 'Caption'} {number:04}." for number in range(count))
        (self.source / "lines.csv").write_text("path,caption\n" + "".join(f"clip.mp4,{text}\n" for text in captions))
        return self

    def caption(self, name, text):
        (self.source / f"{name}.txt").write_text(text)

    def remove(self, name):
        for suffix in (".mp4", ".txt"):
            (self.source / f"{name}{suffix}").unlink()

    def own_checkpoint(self):
        folder = shutil.copytree(self.settings["checkpoint"], self.folder / "checkpoint")
        self.set(checkpoint=str(folder))
        return folder

    def attempt(self, opener=open_backend, **request):
        return in_process.build(self.file, Request(**request), opener=opener)

    def run(self, **request):
        report = self.attempt(**request)
        assert report.error is None
        return report

    @property
    def store(self):
        return _backend(self.settings["output"], os.environ["AWS_ENDPOINT_URL"])

    @property
    def versions(self):
        return Versions(self.store)

    def rows(self, number=None):
        """The live rows by id, read with pyarrow alone."""
        store, version = self.store, self.versions.get(number)
        tables = {shard: pq.read_table(pa.BufferReader(store.read(shard.key))) for shard in version.shards}
        rows = [row for shard in tables for n, row in enumerate(tables[shard].to_pylist()) if n not in shard.dead]
        assert len({row["id"] for row in rows}) == len(rows) == version.rows
        return {row["id"]: row for row in rows}

    def samples(self, number=None):
        return list(self.versions.samples(self.versions.get(number)))

    def assert_as_from_scratch(self):
        """The newest version has the rows that today's source and settings give in an empty output."""
        with TemporaryDirectory() as folder:
            fresh = Project(Path(folder), None).set(**self.settings | {"output": f"{folder}/out"})
            fresh.run(force=True)
            assert_same_rows(self.rows(), fresh.rows())

    def problems(self, number=None):
        return validate(self.settings["output"], number, Progress()).errors

    def share_of_the_last_try(self):
        """How much of the newest run's VAE work was given to the try that finished it."""
        key = max(entry.key for entry in self.store.list("runs/") if entry.key.endswith("/encode_vae/0.done.json"))
        result, plan = (json.loads(self.store.read(k)) for k in (key, key.replace("encode_vae/0.done", "plan")))
        return result["cost"] / plan["costs"]["vae"]

    def copy(self):
        """The same source and settings, with a copy of the output."""
        folder = self.folder / "copy"
        other = Project(folder, None).set(**self.settings | {"output": str(folder / "out")})
        shutil.copytree(self.settings["output"], folder / "out")
        return other

    def file_names(self, number=None):
        return sorted(row["file_name"] for row in self.rows(number).values())

    def upload_source(self, location):
        for path in self.source.rglob("*.*"):
            _backend(location, os.environ["AWS_ENDPOINT_URL"]).upload(path.relative_to(self.source).as_posix(), path)
        return self.set(source=location)

    def cli(self, *arguments):
        """Runs a command in this process, which has the libraries loaded already."""
        argv, out, err, status = ["latentprep", *map(str, arguments)], StringIO(), StringIO(), 0
        with chdir(self.folder), patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
            try:
                main()
            except SystemExit as ended:
                status = ended.code
        return subprocess.CompletedProcess(argv, status, out.getvalue(), err.getvalue())

    def program(self, *arguments):
        """Runs a command through the installed program, and so with the real networks."""
        command = [PROGRAM, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=600)

    @contextmanager
    def started(self, *arguments, seconds_each=0, **variables):
        """Starts a command, with the quick models, in a process that is killed if it outlives the context."""
        code = f"from tests.support.quick_models import install; install(seconds={seconds_each})"
        command = [sys.executable, "-c", f"{code}; import latentprep.__main__", *map(str, arguments)]
        with subprocess.Popen(
            command, cwd=ROOT, env=os.environ | variables, stderr=subprocess.PIPE, text=True
        ) as begun:
            try:
                yield begun
            finally:
                begun.kill()

    def capped(self, *arguments):
        """Runs a command within 4 GB of address space and 45 s."""
        command = ["sh", "-c", 'ulimit -v 4000000 && exec "$@"', "sh", PROGRAM, *map(str, arguments)]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=45)


class EncoderCalls:
    """Watches the real encoders: which were loaded, and how many inputs each was given."""

    def __init__(self, monkeypatch):
        self.loads, self.inputs = Counter(), Counter()
        self.tamper = lambda name, given, tensor: tensor
        real_load = EncoderSpec.load

        def load(spec, *arguments):
            encoder = real_load(spec, *arguments)
            self.loads[spec.name] += 1

            def watched(inputs):
                for position, tensor in encoder(inputs):
                    if isinstance(inputs[position], str) and not inputs[position]:
                        yield position, tensor  # the empty caption, which is encoded once for the loader
                        continue
                    self.inputs[spec.name] += 1
                    yield position, self.tamper(spec.name, inputs[position], tensor)

            return watched

        monkeypatch.setattr(EncoderSpec, "load", load)

    def take(self):
        """The inputs since the last call. A model that was loaded for nothing fails the test."""
        inputs = dict(self.inputs)
        assert self.loads.keys() == inputs.keys()
        self.loads.clear()
        self.inputs.clear()
        return inputs


def tensor_of(row, name):
    shape, dtype = row[f"{name}_shape"], getattr(torch, row[f"{name}_dtype"])
    payload = bytearray(row[f"{name}_bytes"])
    return torch.frombuffer(payload, dtype=dtype).reshape(shape) if payload else torch.empty(shape, dtype=dtype)


def assert_same_rows(found, expected):
    """Exactly, but for the last bits of a text embedding, which depend on the captions that shared its batch."""
    assert found.keys() == expected.keys()
    texts = ("text_embedding", "text_embedding_2")
    without_texts = dict.fromkeys(f"{text}_bytes" for text in texts)
    for name, row in found.items():
        assert row | without_texts == expected[name] | without_texts
        for text in texts:
            torch.testing.assert_close(
                tensor_of(row, text),
                tensor_of(expected[name], text),
                rtol=1e-2 if "16" in row[f"{text}_dtype"] else 1e-4,
                atol=1e-4,
            )


class StepHooks:
    """Steps into a run, the next time that it comes to a step."""

    def __init__(self, monkeypatch):
        self.waiting, self._perform = {}, Run.perform

        def perform(run, step, batches=None):
            hook = self.waiting.pop(step.name, lambda perform: perform())
            return hook(partial(self._perform, run, step, batches))

        monkeypatch.setattr(Run, "perform", perform)

    def instead_of(self, step, hook):
        """`hook` is given a function that performs the step."""
        self.waiting[step] = hook

    def skip(self, step):
        self.instead_of(step, lambda perform: None)

    def before(self, step, action):
        self.instead_of(step, lambda perform: (action(), perform())[1])

    def after(self, step, action):
        self.instead_of(step, lambda perform: (perform(), action())[0])


def flip_bit(store, key, at=0.5):
    data = bytearray(store.read(key))
    data[int(len(data) * at)] ^= 1
    store.write(key, bytes(data))
