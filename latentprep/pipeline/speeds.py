"""How fast this store's encoders were when they last ran, and so how long planned work will take."""

from collections.abc import Mapping
from contextlib import suppress

from pydantic import BaseModel, Field

from latentprep.pipeline.artifacts import Encoded, Planned, Settings
from latentprep.schema.errors import DataError, Missing
from latentprep.store.backend import Backend
from latentprep.store.records import Record

_KEY = "index/speeds.json"
_FADING = 0.5  # what earlier runs still count for. Their work is summed, so a tiny run cannot outweigh a large one


class _Speed(BaseModel, frozen=True):
    cost: float = 0  # in the units of Work.cost
    seconds: float = 0
    load: float = 0  # seconds to load the model once


class _Speeds(Record, frozen=True):
    by_fingerprint: dict[str, _Speed] = Field(default_factory=dict)


def _known(store: Backend) -> dict[str, _Speed]:
    with suppress(Missing, DataError):
        return _Speeds.load(store, _KEY).by_fingerprint
    return {}


def remember_speeds(settings: Settings, planned: Planned, encoded: Encoded, store: Backend) -> None:
    new = {}
    for spec in settings.dataset.recipe.encoders:
        if results := [result for result in encoded.finished(spec, planned) if result.cost]:
            cost, seconds = sum(each.cost for each in results), sum(each.timing.elapsed for each in results)
            new[settings.made_with.fingerprints[spec.name]] = cost, seconds, max(each.timing.load for each in results)
    if new:
        known = _known(store)
        for fingerprint, (cost, seconds, load) in new.items():
            before = known.get(fingerprint, _Speed())
            summed = {"cost": cost + before.cost * _FADING, "seconds": seconds + before.seconds * _FADING}
            known[fingerprint] = _Speed(**summed, load=load)
        store.write(_KEY, _Speeds(by_fingerprint=known).dump())


def seconds_for(costs: Mapping[str, int], settings: Settings, store: Backend) -> dict[str, float | None]:
    """Gives one device's time for each encoder that has work, or None for one that has not run in this store."""
    known = _known(store) if any(costs.values()) else {}
    speeds = {name: known.get(settings.made_with.fingerprints[name]) for name, cost in costs.items() if cost}
    return {name: s.load + costs[name] * s.seconds / s.cost if s else None for name, s in speeds.items()}
