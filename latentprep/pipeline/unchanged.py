"""Ends a refresh after one listing, if nothing that decides its outcome has changed since the last one ended.

What the last refresh saw is kept under index/. Without it a refresh plans in full, and comes to the same result.
"""

import hashlib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Self

from latentprep.pipeline.artifacts import Findings, Plan, Settings
from latentprep.schema.errors import DataError, Missing
from latentprep.schema.hashing import digest
from latentprep.schema.progress import Progress
from latentprep.schema.samples import Notice
from latentprep.store.backend import THREADS, Backend
from latentprep.store.parallel import ahead
from latentprep.store.records import Record
from latentprep.store.soundness import Soundness
from latentprep.store.version_file import Version
from latentprep.store.versions import Versions

_KEY = "index/last-refresh.json"


class LastRefresh(Record, frozen=True):
    commit: str  # of the version that it published, or found up to date
    source: str  # a digest of the source's listing
    settings: str
    stamps: dict[str, str | None]  # of the version's tables, and of the stored rejections that turned inputs away
    findings: Findings

    @classmethod
    def find(cls, store: Backend) -> Self | None:
        try:
            return cls.load(store, _KEY)
        except (Missing, DataError):
            return None

    def still_holds(self, settings: Settings, parent: Version, store: Backend, progress: Progress) -> bool:
        if (self.commit, self.source, self.settings) != (parent.commit, settings.source_digest, _digest_of(settings)):
            return False
        if _stamps(store, self.stamps) != self.stamps:
            return False
        return len(Soundness(store, progress).of_shards(parent.shards, parent.published_at)) == len(parent.shards)


def remember_refresh(
    settings: Settings, version: Version, plan: Plan, warnings: Sequence[Notice], relied_on: set[str], store: Backend
) -> None:
    """Notes that the run's source and settings give this version. `relied_on` are the keys of stored rejections."""
    # What a forced run has published, the guards may stop the next run for.
    if settings.request.force or not settings.source_digest:
        return
    nothing_to_encode = dict.fromkeys(plan.to_encode, 0)
    reused = {name: plan.reused[name] + plan.to_encode[name] for name in plan.to_encode}
    done: dict[str, object] = {"to_encode": nothing_to_encode, "reused": reused, "costs": {}}
    findings = Findings(
        plan=plan.model_copy(update=done | {"stored_rejections": (), "uses_changed": False, "changes": None}),
        warnings=Versions(store).write_table(Notice, warnings),
    )
    tables = filter(None, [version.samples, version.rejections, version.warnings, version.empty_caption, version.uses])
    last = LastRefresh(
        commit=version.commit,
        source=settings.source_digest,
        settings=_digest_of(settings),
        stamps=_stamps(store, {*tables, findings.warnings, *relied_on}),
        findings=findings,
    )
    if all(last.stamps.values()):
        store.write(_KEY, last.dump())


def _stamps(store: Backend, keys: Iterable[str]) -> dict[str, str | None]:
    keys = list(keys)
    return {key: entry and entry.stamp for key, entry in zip(keys, ahead(store.stat, keys, THREADS), strict=True)}


def _digest_of(settings: Settings) -> str:
    decisive = settings.model_dump(
        mode="json", include={"dataset", "source_root", "source_roots", "made_with", "columns"}
    )
    return digest(decisive, settings.checkpoint.hashes, _digest_of_code())


@cache
def _digest_of_code() -> str:
    """Any other latentprep may read the same source differently, whatever its version number says."""
    code = hashlib.sha256()
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        code.update(path.read_bytes())
    return code.hexdigest()
