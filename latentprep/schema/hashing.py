"""The hashes that name things in the store. Changing one orphans everything stored under it."""

import hashlib
import json
from pathlib import Path


def digest(*parts: object) -> str:
    """128 bits of SHA-256 over JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
