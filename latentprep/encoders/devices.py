"""Gives each encoding process on a host a GPU to itself.

The claim is a file lock, held by the process that uses the GPU. The kernel frees it however that process ends, and it
works between containers that share the locks' volume.
"""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from latentprep.config.dataset_file import Device
from latentprep.encoders import nvidia
from latentprep.schema.errors import SettingsError

if TYPE_CHECKING:
    import torch

LOCKS_VARIABLE = "LATENTPREP_GPU_LOCKS"
_LOCKS = "/tmp/latentprep-gpus"  # not $TMPDIR, which differs between users and jobs
_POLL_SECONDS = 0.5


def visible() -> "dict[str, torch.device]":
    """The GPUs that PyTorch can use, by UUID, on which processes agree whatever their CUDA_VISIBLE_DEVICES."""
    import torch

    usable = {index: card for index, card in enumerate(nvidia.cards()) if nvidia.has_kernels_for(card)}
    return {str(card.uuid): torch.device("cuda", index) for index, card in usable.items()}


@contextmanager
def claim(waiting: Callable[[], None]) -> "Iterator[torch.device]":
    """Claims the first free GPU. `waiting` is called again and again while all are taken."""
    import torch

    from latentprep.encoders.parts.memory import release_memory

    folder, devices = Path(os.environ.get(LOCKS_VARIABLE, _LOCKS)), visible()
    with suppress(FileExistsError):
        folder.mkdir(parents=True)
        folder.chmod(0o1777)
    while True:
        for uuid, device in devices.items():
            with _try_lock(folder / uuid) as locked:
                if locked:
                    torch.cuda.set_device(device)  # or GPU 0 would get a context from every process
                    try:
                        yield device
                    finally:
                        release_memory()
                    return
        waiting()
        time.sleep(_POLL_SECONDS)


@contextmanager
def _try_lock(path: Path) -> Iterator[bool]:
    # A folder, because Linux refuses O_CREAT on another user's file in a shared place.
    with suppress(FileExistsError):
        path.mkdir()
        path.chmod(0o755)
    descriptor, locked = os.open(path, os.O_RDONLY), False
    try:
        with suppress(BlockingIOError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            locked = True
        yield locked
    finally:
        os.close(descriptor)


def usable_gpus(asked: Device, encoder: str) -> int:
    """How many GPUs this encoder may use here. It is an error to fall back to the CPU beside a GPU that is unusable."""
    if asked == "cpu":
        return 0
    if count := len(visible()):
        return count
    if problem := nvidia.why_unusable():
        raise SettingsError(problem)
    if asked == "cuda":
        raise SettingsError(
            f"The dataset file asks for a GPU for {encoder}, by `device` or `runner`, but PyTorch finds no GPU here. "
            "Check the driver and CUDA_VISIBLE_DEVICES, or set `device: cpu`."
        )
    return 0


def claim_device(asked: Device, encoder: str, claims: ExitStack, tell: Callable[[str], None]) -> "torch.device":
    """Gives the encoder's device. A GPU stays claimed until `claims` is closed."""
    import torch

    tell_once = cache(tell)

    def waiting() -> None:
        tell_once("Other encoders have every GPU here. Waiting for one.")

    return claims.enter_context(claim(waiting)) if usable_gpus(asked, encoder) else torch.device("cpu")
