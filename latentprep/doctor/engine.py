"""The doctor's trials of a Docker runner: the engine, the image's release, and the machine as a container sees it."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from importlib.metadata import version
from typing import Any

from pydantic import BaseModel, ValidationError

from latentprep.config.runners import Docker
from latentprep.doctor.findings import Finding, Results, attempt
from latentprep.doctor.machine import examine_machine
from latentprep.media import DECODER_REVISION
from latentprep.recipes import RECIPES
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import SettingsError
from latentprep.schema.hashing import digest
from latentprep.schema.samples import PROBE_REVISION
from latentprep.store.features import FEATURE_FORMAT
from latentprep.store.records import FORMAT

_REBUILD = "Build it again from this release: docker build -f docker/encoder.Dockerfile -t {} ."
_SECONDS = 600


class Answer(BaseModel, frozen=True):
    """What the command `examine-worker` prints in a container."""

    release: str
    findings: list[Finding]

    @classmethod
    def of_this_machine(cls, question: str) -> "Answer":
        asked = json.loads(question)
        if asked["release"] != release():  # then its dataset file may not be understood here
            return cls(release=release(), findings=[])
        findings = examine_machine(Dataset.model_validate(asked["dataset"]), asked["weight_bytes"])
        return cls(release=release(), findings=list(findings))


def release() -> str:
    """The version, and a digest of the revisions that a worker must share with the run that it works for."""
    revisions = {name: [spec.revision for spec in recipe.encoders] for name, recipe in RECIPES.items()}
    return (
        f"{version('latentprep')} ({digest(FORMAT, FEATURE_FORMAT, DECODER_REVISION, PROBE_REVISION, revisions)[:8]})"
    )


class Engine:
    def __init__(self, dataset: Dataset, runner: Docker) -> None:
        self._dataset, self._runner = dataset, runner
        self._client: Any = None
        self._answer: Answer | None = None

    def examine(self, weight_bytes: Mapping[str, int]) -> Iterator[Finding]:
        yield from attempt("engine", self._try_engine)
        yield from attempt("image", partial(self._try_image, weight_bytes))
        yield from self._answer.findings if self._answer else ()

    def _try_engine(self) -> Results:
        import docker

        url = self._runner.docker_url
        try:
            self._client = docker.DockerClient(url) if url else docker.from_env()
        except docker.errors.DockerException as error:
            raise SettingsError(
                f"Docker does not answer at {url or 'DOCKER_HOST or its usual socket'} ({error}). "
                "Start it, set runner.docker_url, or run this on the worker, as a user who may use the socket."
            ) from error
        yield "ok", f"Docker {self._client.version()['Version']} answers."

    def _try_image(self, weight_bytes: Mapping[str, int]) -> Results:
        if self._client is None:
            yield "not tried", "The engine must work first."
            return
        from docker.errors import APIError, ImageNotFound

        from latentprep.executors import containers

        image, dataset = self._runner.image, self._dataset
        question = {"release": release(), "dataset": dataset.model_dump(mode="json"), "weight_bytes": weight_bytes}
        wants_gpu = any(dataset.device_of(spec.name) != "cpu" for spec in dataset.recipe.encoders)
        try:
            try:
                self._answer = self._ask(question, [containers.gpu_request(self._runner)] if wants_gpu else [])
            except ImageNotFound:
                raise SettingsError(f"The engine has no image {image}. Pull it, or build it.") from None
            except APIError as error:
                if not wants_gpu:
                    raise
                yield "problem", str(containers.wrong_setting(error, image) or error).removeprefix("runner: ")
                self._answer = self._ask(question, [])  # its release can still be checked
        except APIError as error:
            raise containers.wrong_setting(error, image) or SettingsError(str(error)) from error
        if self._answer.release != release():
            found = f"{image} has latentprep {self._answer.release}, and this is {release()}."
            raise SettingsError(f"{found} {_REBUILD.format(image)}")
        yield "ok", f"{image} has this release, {release()}. What follows was tried in a container of it."

    def _ask(self, question: Mapping[str, Any], device_requests: list[Any]) -> Answer:
        from latentprep.executors.containers import how_it_failed

        image = self._runner.image
        container = self._client.containers.create(
            image,
            ["examine-worker", json.dumps(question)],
            user=self._runner.user,
            network_mode="none",
            device_requests=device_requests,
            labels={"latentprep.dataset": self._dataset.name},
        )
        try:
            container.start()
            container.wait(timeout=_SECONDS)
            container.reload()
            lines = container.logs().decode(errors="replace").splitlines()
        finally:
            container.remove(force=True)
        for line in lines:  # the libraries may print warnings round it
            with suppress(ValidationError):
                return Answer.model_validate_json(line)
        if any("No such command" in line for line in lines):
            raise SettingsError(f"{image} has an earlier release of latentprep. {_REBUILD.format(image)}")
        raise SettingsError(f"A container of {image} {how_it_failed(container.attrs['State'], lines)}")
