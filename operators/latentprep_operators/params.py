"""The trigger forms."""

from collections.abc import Collection
from difflib import get_close_matches

from airflow.sdk import Context, Param

from latentprep.schema.errors import SettingsError
from latentprep.upkeep import Policy


def _switch(title: str, description: str) -> Param:
    return Param(False, type="boolean", title=title, description=description)


def _number(default: int, least: int, title: str, description: str) -> Param:
    return Param(default, type="integer", minimum=least, title=title, description=description)


def build_params() -> dict[str, Param]:
    return {
        "dry_run": _switch("Dry run", "Encode nothing. The Report tab shows the work to do."),
        "force": _switch("Force", "Go on even if more inputs were rejected or removed than the dataset file allows."),
    }


def cleanup_params() -> dict[str, Param]:
    return {
        "delete": _switch("Delete", "Without this, the run only reports its plan."),
        "keep": _number(Policy.keep, 1, "Versions to keep", "The newest ones. Pinned versions are always kept."),
        "keep_days": _number(Policy.keep_days, 0, "Days to keep", "Also keep versions replaced this recently."),
        "orphan_days": _number(Policy.orphan_days, 0, "Days for orphans", "Leave unneeded files that are younger."),
        "drop_features": _switch("Drop features", "Also delete features that a kept shard holds without loss."),
    }


def refuse_unknown_params(context: Context, known: Collection[str]) -> None:
    """Airflow accepts any key, so a misspelt dry_run would start a real run."""
    for key in context["dag_run"].conf or {}:
        if key not in known:
            close = get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The params are: {', '.join(known)}."
            raise SettingsError(f"This DAG has no param {key!r}. {hint}")
