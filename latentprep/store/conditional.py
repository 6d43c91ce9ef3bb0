"""Tries whether a store really refuses to create a key twice.

Publishing is safe only because one of two runs that create the same version file is refused. Some S3 servers and
gateways accept the condition and ignore it, and the second run would then replace the first's version without a word.
"""

import uuid

from latentprep.schema.errors import SettingsError
from latentprep.schema.hashing import digest
from latentprep.store.backend import Backend
from latentprep.store.local import UNFINISHED
from latentprep.store.records import Record


def try_conditional_write(store: Backend) -> None:
    """Raises SettingsError if a second conditional write replaces the first. It leaves no file behind."""
    key = UNFINISHED + uuid.uuid4().hex
    store.create(key, b"first")
    try:
        refused = not store.create(key, b"second") and store.read(key) == b"first"
    finally:
        store.delete([key])
    if not refused:
        raise SettingsError(
            f"output: {store.url} let a second conditional write (If-None-Match) replace the first, so two runs could "
            "overwrite each other's version. Upgrade the server, or the gateway before it, or use another output."
        )


def require_conditional_writes(store: Backend) -> None:
    """Makes that trial once for each output. An output that is copied or served from elsewhere is tried again."""
    passed = f"index/conditional-writes/{digest(store.server, store.url)}.json"
    if store.stat(passed) is None:
        try_conditional_write(store)
        store.write(passed, Record().dump())
