"""Looking after a published dataset: comparing, pinning, rolling back and cleaning up."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Policy:
    """What a clean-up keeps."""

    keep: int = 5  # the newest versions
    keep_days: int = 30  # and those that were the newest this recently
    orphan_days: int = 7  # how old a file that nothing needs must be
    drop_features: bool = False  # delete the features that a kept shard holds without loss
