"""Tells a machine that has no GPU from one whose GPU PyTorch cannot use.

PyTorch reports both as "no CUDA", so a run would fall to the CPU and take weeks.
"""

import errno
import os
import re
from pathlib import Path
from typing import Any

_DEVICES = Path("/dev")
_DRIVER = Path("/proc/driver/nvidia/version")
# The oldest driver for each major release of CUDA.
_OLDEST_DRIVER = {12: 525, 13: 580}
_CUDA_12_IMAGE = "the CUDA 12 image (`docker build --build-arg DEVICE=cuda12`, or `make stack DEVICE=cuda12`)"


def cards() -> list[Any]:
    """The properties of each GPU that PyTorch sees, in the order of their indices."""
    import torch

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [torch.cuda.get_device_properties(index) for index in range(count)]


def has_kernels_for(card: Any) -> bool:
    """Binaries (sm_80) run on later cards of the same generation, and PTX (compute_80) on all later cards."""
    import torch

    built_for = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built_for or any(
        (card.major, card.minor) >= (int(major), int(minor)) and (kind == "compute" or card.major == int(major))
        for kind, major, minor in built_for
    )


def why_unusable() -> str | None:
    """Ask when PyTorch has no usable GPU. The answer has the cause and the cures, or is None if there is no GPU."""
    import torch

    seen = cards()
    if not seen and not _was_given_a_gpu():
        return None
    driver, release = _driver_version(), f"PyTorch {torch.__version__}"
    cures = f"Upgrade the driver, use {_CUDA_12_IMAGE}"
    if torch.version.cuda is None:
        cause, cures = f"{release} is built without CUDA", "Use a CUDA build of PyTorch or of the image"
    elif seen:
        card = f"the {seen[0].name} (compute capability {seen[0].major}.{seen[0].minor})"
        cause = f"{release} for CUDA {torch.version.cuda} has no kernels for {card}"
        cures = f"Use a build that has them, which for an older card is {_CUDA_12_IMAGE}"
    else:
        cause = f"{release} needs CUDA {torch.version.cuda}"
        oldest = _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]))
        if oldest and driver and int(driver.partition(".")[0]) >= oldest:
            cause += ", which that driver has, and still cannot start it"
            cures = "Check `nvidia-smi`, CUDA_VISIBLE_DEVICES, and that libcuda.so.1 is on the library path"
        elif oldest:
            cause += f", and so driver {oldest} or later"
    return (
        f"There is an NVIDIA GPU here that PyTorch cannot use. The driver's version is {driver or 'unknown'}. "
        f"{cause}. {cures}, or set `device: cpu`."
    )


def _was_given_a_gpu() -> bool:
    """The driver's files under /proc say nothing, since a container without a GPU sees them too."""
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return not all(map(_is_withheld, _DEVICES.glob("nvidia[0-9]*")))


def _is_withheld(device: Path) -> bool:
    """Slurm leaves the devices of other jobs in sight, and has the kernel refuse to open them."""
    try:
        os.close(os.open(device, os.O_RDONLY))
    except OSError as error:
        return error.errno == errno.EPERM
    return False


def _driver_version() -> str | None:
    found = re.search(r"\b\d{3,}\.\d+(\.\d+)?", _DRIVER.read_text()) if _DRIVER.exists() else None
    return found[0] if found else None
