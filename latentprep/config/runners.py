"""A dataset file's `runner`: where Airflow runs the encoders."""

import re
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field, StrictInt, field_validator

from latentprep.config.sections import Section, Text


def _like(pattern: str, example: str) -> AfterValidator:
    def check(given: str) -> str:
        if not re.fullmatch(pattern, given):
            raise ValueError(f"write it like {example}")  # not echoed: a wrong value may be a secret
        return given

    return AfterValidator(check)


def as_text(given: Any) -> Any:
    """YAML reads a label such as `true` or `8` as something else."""
    return str(given).lower() if isinstance(given, int) else given


Image = Annotated[str, _like(r"\w[\w./:-]*(@sha256:[0-9a-f]{64})?", "latentprep-encoder:0.1")]
Name = Annotated[str, _like(r"[a-z0-9]([a-z0-9.-]*[a-z0-9])?", "my-name")]
Label = Annotated[str, BeforeValidator(as_text)]
Folder = Annotated[str, _like(r"/.+", "/mnt/clips")]


class _Runner(Section, frozen=True):
    gpus: StrictInt | None = None  # for each task
    queue: Text | None = None
    pool: Text | None = None
    timeout_minutes: float = Field(720, gt=0, le=100_000)

    @field_validator("gpus")
    @classmethod
    def _at_most_one(cls, gpus: int) -> int:
        if gpus not in (0, 1):
            raise ValueError("use 1 or 0. It is the number for each task, and concurrent tasks each get their own")
        return gpus


class Local(_Runner, frozen=True):
    kind: Literal["local"] = "local"


class Docker(_Runner, frozen=True):
    kind: Literal["docker"]
    image: Image
    gpu_ids: tuple[Label, ...] = ()  # all by default
    shm_size: ByteSize = Field(ByteSize(2_000_000_000), gt=0)
    cache_volume: Annotated[str, _like(r"[A-Za-z0-9][\w.-]+", "latentprep-models")] = "latentprep-models"
    network: Text | None = None
    user: Annotated[str, _like(r"\d+:\d+", '"1000:1000", in quotes')] | None = None
    docker_url: Annotated[str, _like(r"(unix|tcp)://[^@\s]+", "unix:///var/run/docker.sock")] | None = None
    docker_conn_id: Text | None = None


class Toleration(Section, frozen=True):
    key: Text | None = None
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Label | None = None
    effect: Literal["NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None


class Kubernetes(_Runner, frozen=True):
    kind: Literal["kubernetes"]
    image: Image
    namespace: Name | None = None
    cpus: float = Field(4, gt=0, le=1024)
    memory: ByteSize = Field(ByteSize(24_000_000_000), gt=0)
    node_selector: dict[str, Label] = {}  # noqa: RUF012 (pydantic copies defaults)
    tolerations: tuple[Toleration, ...] = ()
    cache_volume: Name | None = None  # a claim
    volumes: dict[Folder, Name] = {}  # noqa: RUF012
    secrets: tuple[Name, ...] = ()
    service_account: Name | None = None
    image_pull_secrets: tuple[Name, ...] = ()
    kubernetes_conn_id: Text | None = None

    def reaches(self, location: str) -> bool:
        return not location.startswith("/") or any(map(PurePosixPath(location).is_relative_to, self.volumes))

    def cpus_for(self, needed: int) -> float:
        """Unless the dataset file sets `cpus`, an encoder that needs more than the default asks for more."""
        return self.cpus if "cpus" in self.model_fields_set else max(self.cpus, needed)


_KINDS: dict[str, type[_Runner]] = {"local": Local, "docker": Docker, "kubernetes": Kubernetes}


def _of_its_kind(given: Any) -> Any:
    """Validates a runner as the kind that it names. A union's errors would list what is wrong for every kind."""
    kind = (given.get("kind") or "local") if isinstance(given, dict) else None
    if not isinstance(kind, str) or kind not in _KINDS:
        raise ValueError("write it like {kind: docker, image: latentprep-encoder}. The kinds are: " + ", ".join(_KINDS))
    return _KINDS[kind].model_validate(given)


Runner = Annotated[Local | Docker | Kubernetes, BeforeValidator(_of_its_kind)]
