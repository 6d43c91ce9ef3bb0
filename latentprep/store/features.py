"""The cache of encoder outputs. A feature's name is "<encoder fingerprint>/<input key>"."""

import hashlib
import json
from typing import TYPE_CHECKING

from latentprep.schema.errors import DataError, Missing, StartAgain
from latentprep.schema.samples import PROBE_REVISION
from latentprep.store.backend import Backend
from latentprep.store.records import Record

if TYPE_CHECKING:
    import torch

FOLDER = "features/"
# Part of every feature's name. It is kept apart from the store's format, which can so change with no new encoding.
FEATURE_FORMAT = 1
_TENSOR, _REJECTION = ".safetensors", ".rejected.json"


class StoredRejection(Record, frozen=True):
    """Stands in for a feature that cannot be made, so that no run tries again. Names no file: files move."""

    reason: str
    detail: str
    decode_timeout: float = 0
    probe_revision: int = 0

    def holds_with(self, decode_timeout: float) -> bool:
        """Whether another attempt would fail too. A newer decoder, or a longer deadline, may succeed."""
        if self.probe_revision < PROBE_REVISION and self.reason != "not_finite":  # that one is the encoder's
            return False
        return self.reason != "timeout" or decode_timeout <= self.decode_timeout


class Features:
    def __init__(self, store: Backend) -> None:
        self._store = store

    def has(self, name: str) -> bool:
        return self._store.stat(key_of(name)) is not None

    def shape(self, name: str) -> list[int] | None:
        """Reads a feature's shape from its file's header alone. Gives None if that cannot be read."""
        try:
            head = self._store.read_range(key_of(name), 0, 1024)
            shape: list[int] = json.loads(head[8 : 8 + int.from_bytes(head[:8], "little")])["value"]["shape"]
        except (Missing, KeyError, ValueError):
            return None
        return shape

    def write(self, name: str, tensor: "torch.Tensor") -> None:
        """The first write wins: two attempts on a GPU may differ in their last bits, and a shard may hold the first."""
        import safetensors.torch

        content = {"value": tensor.contiguous(), "sha256": _checksum(name, tensor)}
        self._store.create(key_of(name), safetensors.torch.save(content, {"format": str(FEATURE_FORMAT)}))

    def read(self, name: str) -> "torch.Tensor":
        """A damaged feature is deleted, so that the run which starts again computes it."""
        import safetensors.torch

        key = key_of(name)
        try:
            content = safetensors.torch.load(self._store.read(key))
            if content["sha256"].equal(_checksum(name, content["value"])):
                return content["value"]
        except Missing as error:
            raise StartAgain(f"The feature {self._store.url_of(key)} has gone.") from error
        except (safetensors.SafetensorError, KeyError):
            pass
        self._store.delete([key])
        raise StartAgain(f"The feature {self._store.url_of(key)} was damaged, and has been deleted.")

    def rejection(self, name: str) -> StoredRejection | None:
        """One that is damaged counts as none. The input is then tried again, and the rejection written anew."""
        try:
            return StoredRejection.load(self._store, rejection_key_of(name))
        except (DataError, Missing):
            return None

    def reject(self, name: str, rejection: StoredRejection) -> None:
        self._store.write(rejection_key_of(name), rejection.dump())


def key_of(name: str) -> str:
    return FOLDER + name + _TENSOR


def rejection_key_of(name: str) -> str:
    return FOLDER + name + _REJECTION


def is_tensor(key: str) -> bool:
    return key.endswith(_TENSOR)


def is_rejection(key: str) -> bool:
    return key.endswith(_REJECTION)


def name_of(key: str) -> str:
    return key.removeprefix(FOLDER).partition(".")[0]


def _checksum(name: str, tensor: "torch.Tensor") -> "torch.Tensor":
    """Covers the name too, so that a sound file under the wrong key is caught."""
    import torch

    from latentprep.schema.tensors import dtype_name, to_bytes

    checksum = hashlib.sha256(f"{name} {dtype_name(tensor.dtype)} {list(tensor.shape)}".encode())
    checksum.update(to_bytes(tensor))
    return torch.tensor(list(checksum.digest()), dtype=torch.uint8)
