"""A pretend GPU, on which the encoders' real code runs with shapes and no data. It needs a CUDA build of PyTorch.

Tensors on "cuda" are PyTorch's fake tensors. Those on the CPU stay real, and one that is copied back holds ones. The
GPU counts its arithmetic and memory, runs out of that, and refuses an operation whose tensors are on different devices.
"""

import os
import weakref
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cache
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import (
    DynamicOutputShapeException,
    FakeTensor,
    FakeTensorMode,
    unset_fake_temporarily,
)
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.flop_counter import flop_registry

from latentprep.encoders.parts import racing

CUDA = torch.device("cuda", 0)
IS_POSSIBLE = torch.backends.cuda.is_built()
_aten = torch.ops.aten
_MAY_MIX_DEVICES = (_aten.copy_, _aten.index, _aten.index_put_, _aten._has_compatible_shallow_copy_type)


class WrongDevice(AssertionError):
    """An operation was given tensors on different devices."""


class FakeGpu(TorchDispatchMode):
    def __init__(self, capacity: float) -> None:
        super().__init__()
        self.capacity, self.used, self.peak, self.flop = capacity, 0, 0, 0
        self.operations = Counter[str]()  # of those that ran on the GPU
        self.fake_mode = FakeTensorMode(allow_non_fake_inputs=True)
        self._counted: set[int] = set()

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        given = tree_leaves((args, kwargs))
        tensors = [each for each in given if isinstance(each, torch.Tensor)]
        if operation is torch.ops.prim.device.default:
            return args[0].fake_device
        if operation is _aten.lift_fresh.default:  # torch.tensor's last step
            return args[0]
        targets = {each.type for each in given if isinstance(each, torch.device)}
        if "cuda" not in targets and not any(isinstance(tensor, FakeTensor) for tensor in tensors):
            with unset_fake_temporarily():
                return operation(*args, **kwargs)
        with self:  # Under inference_mode, compound operations arrive whole, which would hide what they allocate.
            if (result := operation.decompose(*args, **kwargs)) is not NotImplemented:
                return result
        devices = {tensor.device.type for tensor in tensors if tensor.dim()}
        if len(devices) > 1 and operation.overloadpacket not in _MAY_MIX_DEVICES:
            raise WrongDevice(f"{operation} was given tensors on {' and '.join(sorted(devices))}")
        self.operations[operation.overloadpacket.__name__] += 1
        args = tree_map_only(torch.Tensor, self._as_fake, args)
        result = operation(*args, **kwargs)
        if count_flop := flop_registry.get(operation.overloadpacket):
            self.flop += count_flop(*args, **kwargs, out_val=result)
        if isinstance(result, FakeTensor) and result.device.type != "cuda":
            with unset_fake_temporarily():  # A view of one number takes no memory, however large the tensor is.
                return torch.ones((), dtype=result.dtype, device=result.device).expand(result.shape)
        for tensor in tree_leaves(result):
            if isinstance(tensor, FakeTensor) and tensor.device.type == "cuda":
                self._allocate(tensor.untyped_storage())
        return result

    def _as_fake(self, tensor: torch.Tensor) -> torch.Tensor:
        """PyTorch would really run an operation that has only real tensors, and ask for a driver."""
        if isinstance(tensor, FakeTensor):
            return tensor
        return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)

    def _allocate(self, storage: torch.UntypedStorage) -> None:
        if id(storage) in self._counted:
            return
        if self.used + storage.nbytes() > self.capacity:
            raise torch.OutOfMemoryError("The pretend GPU is out of memory.")
        self._counted.add(id(storage))
        self.used += storage.nbytes()
        self.peak = max(self.peak, self.used)
        weakref.finalize(storage, self._free, id(storage), storage.nbytes())

    def _free(self, key: int, size: int) -> None:
        self._counted.remove(key)
        self.used -= size


def _fused_attention(query: Any, key: Any, value: Any, attn_mask: Any = None, **options: Any) -> Any:
    """With no card to ask, PyTorch would choose the form that holds every score at once, which no recent GPU needs."""
    if not query.is_cuda:
        return _aten.scaled_dot_product_attention(query, key, value, attn_mask, **options)
    return _aten._scaled_dot_product_efficient_attention(query, key, value, attn_mask, False)[0]


def _new_tensor_or_parameter(kind: type, *args: Any, _new: Any = FakeTensor.__new__, **kwargs: Any) -> Any:
    """accelerate makes a parameter by calling the class of the old one, which here is FakeTensor."""
    return torch.nn.Parameter(*args, **kwargs) if len(args) == 1 else _new(kind, *args, **kwargs)


def until_values_are_needed() -> AbstractContextManager[None]:
    """Ends quietly where rows are picked by a mask on the GPU, as some pipelines do once their model has run."""
    return suppress(DynamicOutputShapeException)


@contextmanager
def fake_gpu(capacity: float = 80e9) -> Iterator[FakeGpu]:
    """Nothing is compiled or timed on it: `torch.compile` gives back the function as it is, and of two convolutions
    the one that needs more memory wins."""
    gpu, apply = FakeGpu(capacity), torch.nn.Module._apply

    def apply_once(module: Any, move: Any, recurse: bool = True) -> Any:
        """A real GPU keeps tied weights tied, by changing them in place. A real tensor cannot become a fake one so."""
        return apply(module, move if hasattr(move, "cache_info") else cache(move), recurse)

    with (
        patch.multiple(
            torch.cuda,
            mem_get_info=lambda device=None: (int(gpu.capacity - gpu.used), int(capacity)),
            memory_allocated=lambda device=None: gpu.used,
            memory_reserved=lambda device=None: gpu.used,
            get_device_name=lambda device=None: "a pretend GPU",
        ),
        patch.object(torch, "compile", lambda function, **_: function),
        patch.object(racing, "wins", lambda ours, plain: True),
        patch.object(torch.Tensor, "pin_memory", lambda tensor: tensor),
        patch.object(torch.nn.functional, "scaled_dot_product_attention", _fused_attention),
        patch.object(FakeTensor, "__new__", staticmethod(_new_tensor_or_parameter)),
        patch.object(torch.nn.Module, "_apply", apply_once),
        patch.dict(os.environ, HF_DEACTIVATE_ASYNC_LOAD="1"),  # other threads would not be in these modes
        gpu.fake_mode,
        gpu,
    ):
        yield gpu
