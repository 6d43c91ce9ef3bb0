"""Timing contenders in turns, with their peak memory. Linux only."""

import ctypes
import gc
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import torch

from latentprep.schema.errors import LatentprepError

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
ON_GPU = DEVICE.type == "cuda"


@dataclass
class Result:
    times: list[float] = field(default_factory=list)
    peak: int = 0  # bytes, beyond what was in use before the call: so without the weights
    failure: str | None = None

    @property
    def seconds(self) -> float:
        return statistics.median(self.times)


def in_turns(contenders: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, Result]:
    """A GPU gets one more round first, which is not counted. On a CPU the caller warms up with a smaller input."""
    results = {name: Result() for name in contenders}
    for counted in [False] * ON_GPU + [True] * rounds:
        for name, call in contenders.items():
            if (result := results[name]).failure:
                continue
            try:
                seconds, result.peak = measure(call)
            except (torch.OutOfMemoryError, LatentprepError):
                result.failure = "does not fit"
            except RuntimeError as error:
                result.failure = f"fails: {str(error).splitlines()[0][:80]}"
            else:
                result.times += [seconds] * counted
    return results


def measure(call: Callable[[], object]) -> tuple[float, int]:
    """The call must end with its result on the CPU."""
    gc.collect()
    if ON_GPU:
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # resets VmHWM
    before, start = _peak(), time.perf_counter()
    call()
    return time.perf_counter() - start, _peak() - before


def _peak() -> int:
    if ON_GPU:
        return torch.cuda.max_memory_allocated()
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024


@cache
def matmul_rate(dtype: torch.dtype, tf32: bool) -> float:
    """FLOP a second: the best of several sizes, and of five tries at each."""

    def rate(side: int, repeats: int) -> float:
        a, b = torch.randn(2, side, side, device=DEVICE, dtype=dtype)
        seconds, _ = measure(lambda: [float((a @ b.T)[0, 0]) for _ in range(repeats)])
        return 2 * side**3 * repeats / seconds

    sizes = [(8192, 20), (16384, 3)] if ON_GPU else [(1024, 32), (2048, 4)]
    torch.set_float32_matmul_precision("high" if tf32 else "highest")
    best = max(rate(*size) for size in sizes for _ in range(5))
    torch.set_float32_matmul_precision("highest")
    print(f"  The matmul rate is {best / 1e12:.3f} TFLOP/s.")
    return best


def print_table(results: Mapping[str, Result], flop: Mapping[str, float], rate: float) -> None:
    """The first is ours. `flop` is the arithmetic that each really does."""
    ours = next(iter(results.values()))
    for name, result in results.items():
        if result.failure:
            print(f"  {name:<30} {result.failure}")
            continue
        ratio = "" if ours.failure else f"{result.seconds / ours.seconds:6.2f}x our time"
        share = f"{flop[name] / result.seconds / rate:4.0%} of the matmul rate" if name in flop else ""
        spread = f"({min(result.times):.2f} to {max(result.times):.2f})"
        print(
            f"  {name:<30} {result.seconds:7.2f} s {spread:<18} {ratio}  {result.peak / 1e9:6.2f} GB  {share}",
            flush=True,
        )
