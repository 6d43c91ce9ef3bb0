"""Times two ways of doing one convolution on a GPU, with the very tensors that it is about to be given."""

from collections.abc import Callable
from time import perf_counter

import torch

Way = Callable[[], torch.Tensor]

_ROUNDS = 3
# Relative errors, of which rounding gives about a tenth. float32 may be TF32, which has float16's mantissa.
_SAME = {torch.float32: 0.02, torch.float16: 0.02, torch.bfloat16: 0.1}


def wins(ours: Way, plain: Way) -> bool:
    """Whether ours gives what the plain way does, and sooner.

    The check against the reference does not cover the first: on its small input, the plain way may have won.
    """
    # These first calls also pay for compiling, and for cuDNN's choice of a kernel.
    found, expected = (way()[:, ::7, ::7].cpu() for way in (ours, plain))
    if not torch.dist(found.float(), expected.float()) <= _SAME[expected.dtype] * expected.float().norm():
        return False
    our_times, plain_times = zip(*((_seconds(ours), _seconds(plain)) for _ in range(_ROUNDS)), strict=True)
    return bool(min(our_times) < min(plain_times))


def _seconds(way: Way) -> float:
    torch.cuda.synchronize()
    start = perf_counter()
    way()
    torch.cuda.synchronize()
    return perf_counter() - start
