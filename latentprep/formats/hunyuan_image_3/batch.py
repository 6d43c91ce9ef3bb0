"""A HunyuanImage-3 batch, which can be joined, cut and repeated without any field falling out of step."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from operator import index
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from latentprep.formats.hunyuan_image_3.attention import positions, rope
from latentprep.schema.errors import DataError, SettingsError

# By kind of span.
MASKS = {"gen_image": "gen_image_mask", "cond_vae": "cond_vae_image_mask", "cond_vit": "cond_vit_image_mask"}
INDEXES = {kind: f"{kind}_scatter_index" for kind in ("gen_timestep", "cond_timestep", "guidance", "timestep_r")}
# The fields with an entry for each row, and their axes that run along the tokens.
_PER_ROW: dict[str, tuple[int, ...]] = {
    "input_ids": (1,),
    "attention_mask": (2, 3),
    "position_ids": (1,),
    "rope_cache": (2,),
    **dict.fromkeys(MASKS.values(), (1,)),
    **dict.fromkeys(["real_pos", *INDEXES.values()], ()),
}
SHARED = "shared"


class Batch(dict[str, Any]):
    """A dict of three kinds of field.

    Those of the token sequence have `size * cfg_factor` rows: all samples, and then all again for each unconditional
    block. `shared` is a dict of what is the same for every sample. Any other field, also one that you add, has one
    entry for each sample: a tensor, a list, or a dict of those. A field with nothing in it is None.
    """

    @property
    def size(self) -> int:
        """The number of samples."""
        return len(self["info_list"])

    def copy(self) -> Self:
        return type(self)(self)

    def __or__(self, other: Any) -> Self:  # type: ignore[override]
        return type(self)(super().__or__(other))

    def check(self) -> None:
        """Raises if a field has the wrong length. Every operation does this first."""
        rows, length = self.size * self[SHARED]["cfg_factor"], self["input_ids"].shape[-1]
        for name, field in _leaves({name: field for name, field in self.items() if name != SHARED}):
            due, unit = (rows, "row") if name in _PER_ROW else (self.size, "sample")
            if not isinstance(field, Tensor | list | tuple) or getattr(field, "ndim", 1) == 0:
                raise DataError(f"{name} must be a tensor or a list. Put what all samples share in batch['shared'].")
            if len(field) != due:
                raise DataError(f"{name} has {len(field)} entries, but needs one for each {unit}: {due}.")
            if isinstance(field, Tensor) and any(field.shape[axis] != length for axis in _PER_ROW.get(name, ())):
                raise DataError(f"{name} has shape {list(field.shape)}, but input_ids has {length} tokens.")

    def select(self, indices: Iterable[int]) -> Self:
        """Gives a batch of these samples, in this order, padded to the longest of them."""
        self.check()
        if not isinstance(indices, Iterable):
            raise SettingsError(f"select takes a list of the samples' numbers, not {indices!r}.")
        samples = [self._sample(each) for each in indices]
        if not samples:
            raise SettingsError("A batch needs at least one sample.")
        rows = [block * self.size + sample for block in range(self[SHARED]["cfg_factor"]) for sample in samples]
        length = int(self["real_pos"][rows].max())
        chosen = type(self)()
        for name, field in self.items():
            if name == SHARED:
                chosen[name] = dict(field)
            elif name in _PER_ROW and field is not None:
                chosen[name] = _first_tokens(name, field, length)[rows]
            else:
                chosen[name] = _take(field, samples)
        return chosen

    def _sample(self, given: Any) -> int:
        if torch.as_tensor(given).dtype is torch.bool:
            raise SettingsError("select takes the samples' numbers, not a mask.")
        if not -self.size <= index(given) < self.size:
            raise SettingsError(f"There is no sample {index(given)} in a batch of {self.size}.")
        return index(given) % self.size

    def slice(self, start: int | None, stop: int | None) -> Self:
        return self.select(range(self.size)[start:stop])

    def repeat(self, counts: int | Sequence[int]) -> Self:
        """Gives a batch with each sample so many times in a row: one count for all, or one for each."""
        each = torch.as_tensor(counts)
        whole = not each.is_floating_point() and each.dtype is not torch.bool
        if not whole or each.shape not in ((), (self.size,)) or (each < 0).any():
            raise SettingsError(
                f"repeat takes a whole number, or one for each of the {self.size} samples: not {counts}."
            )
        return self.select(torch.arange(self.size).repeat_interleave(each.cpu()).tolist())

    @classmethod
    def concat(cls, batches: Iterable["Batch"]) -> Self:
        """Joins batches into one, padded to the longest sample."""
        if not (parts := [cls(batch) for batch in batches]):
            raise SettingsError("concat needs at least one batch.")
        for part in parts:
            part.check()
        shared = _common(SHARED, [part[SHARED] for part in parts])
        length = max(part["input_ids"].shape[1] for part in parts)
        joined = cls({SHARED: shared})
        for name in _names("", parts):
            if name in _PER_ROW and all(part[name] is not None for part in parts):
                joined[name] = _join_rows(name, [part[name] for part in parts], length, shared)
            elif name != SHARED:
                joined[name] = _join(name, [part[name] for part in parts])
        return joined


def _leaves(fields: Mapping[str, Any], above: str = "") -> Iterator[tuple[str, Any]]:
    for name, field in fields.items():
        if isinstance(field, Mapping):
            yield from _leaves(field, f"{above}{name}.")
        elif field is not None:
            yield f"{above}{name}", field


def _take(field: Any, samples: list[int]) -> Any:
    if isinstance(field, Mapping):
        return {name: _take(inner, samples) for name, inner in field.items()}
    if field is None:
        return None
    return field[samples] if isinstance(field, Tensor) else [_copied(field[n]) for n in samples]


def _copied(entry: Any) -> Any:
    """What is written into one rollout's entry must not show in another's."""
    if type(entry) is dict:
        return {name: _copied(inner) for name, inner in entry.items()}
    return [*map(_copied, entry)] if type(entry) is list else entry.clone() if isinstance(entry, Tensor) else entry


def _first_tokens(name: str, field: Tensor, length: int) -> Tensor:
    for axis in _PER_ROW[name]:
        field = field.narrow(axis, 0, length)
    return field


def _names(above: str, parts: Sequence[Mapping[str, Any]]) -> list[str]:
    for part in parts:
        if odd := part.keys() ^ parts[0].keys():
            raise DataError(f"Only some of the batches have {above}{min(odd)}.")
    return list(parts[0])


def _common(name: str, values: Sequence[Any]) -> Any:
    first = values[0]
    if all(isinstance(value, Mapping) for value in values):
        return {key: _common(f"{name}.{key}", [value[key] for value in values]) for key in _names(f"{name}.", values)}
    for value in values:
        if not _equal(value, first):
            raise DataError(f"{name} differs between the batches: {first!r} and {value!r}. Join those of one bucket.")
    return first


def _equal(one: Any, other: Any) -> bool:
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_equal, one, other))
    if isinstance(one, Tensor) or isinstance(other, Tensor):
        return isinstance(one, Tensor) and isinstance(other, Tensor) and one.equal(other)
    return np.array_equal(one, other)


def _join(name: str, fields: Sequence[Any]) -> Any:
    if all(field is None for field in fields):
        return None
    if all(isinstance(field, Mapping) for field in fields):
        return {key: _join(f"{name}.{key}", [field[key] for field in fields]) for key in _names(f"{name}.", fields)}
    if all(isinstance(field, list | tuple) for field in fields):
        return [*map(_copied, chain.from_iterable(fields))]
    _require_alike(name, fields)
    return torch.cat(list(fields))


def _require_alike(name: str, fields: Sequence[Any]) -> None:
    def form(field: Any) -> str:
        if not isinstance(field, Tensor):
            return "None" if field is None else type(field).__name__
        sizes = ["*" if axis in (0, *_PER_ROW.get(name, ())) else str(size) for axis, size in enumerate(field.shape)]
        return f"[{', '.join(sizes)}] in {field.dtype} on {field.device}"

    if len(forms := sorted(set(map(form, fields)))) > 1:
        raise DataError(f"{name} cannot be joined: it is {forms[0]} in one batch, and {forms[1]} in another.")


def _join_rows(name: str, fields: Sequence[Tensor], length: int, shared: Mapping[str, Any]) -> Tensor:
    _require_alike(name, fields)
    if name == "attention_mask" and fields[0].dtype is not torch.bool:
        raise DataError("attention_mask must be bool, or its padding would be wrong. Convert it after concat.")
    blocks = [
        block for each in zip(*(field.chunk(shared["cfg_factor"]) for field in fields), strict=True) for block in each
    ]
    if not (axes := _PER_ROW[name]):
        return torch.cat(blocks)
    padding = _padding(name, length, shared).to(fields[0])
    joined = padding.expand(sum(map(len, blocks)), *padding.shape).contiguous()
    for place, block in zip(joined.split([len(block) for block in blocks]), blocks, strict=True):
        _first_tokens(name, place, block.shape[axes[0]]).copy_(block)
    return joined


def _padding(name: str, length: int, shared: Mapping[str, Any]) -> Tensor:
    """A row of nothing but padding."""
    match name:
        case "input_ids":
            return torch.full([length], shared["pad_id"])
        case "attention_mask":
            return torch.ones(1, length, length, dtype=torch.bool).tril_()
        case "position_ids":
            return torch.arange(length)
        case "rope_cache":
            return rope(positions([], length), shared["rope_dim"], shared["rope_theta"])
    return torch.zeros(length, dtype=torch.bool)
