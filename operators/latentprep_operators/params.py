"""The trigger forms."""

from collections.abc import Collection
from difflib import get_close_matches

from airflow.sdk import Context, Param

from latentprep.schema.errors import SettingsError
from latentprep.upkeep import Policy


def build_params() -> dict[str, Param]:
    return {
        "dry_run": Param(
            False, type="boolean", title="Dry run", description="Encode nothing. The Report tab shows the work to do."
        ),
        "force": Param(
            False,
            type="boolean",
            title="Force",
            description="Go on even if more inputs were rejected or removed than the dataset file allows.",
        ),
    }


def cleanup_params() -> dict[str, Param]:
    def number(default: int, least: int, title: str, description: str) -> Param:
        return Param(default, type="integer", minimum=least, title=title, description=description)

    return {
        "delete": Param(
            False, type="boolean", title="Delete", description="Without this, the run only reports its plan."
        ),
        "keep": number(Policy.keep, 1, "Versions to keep", "The newest ones. Pinned versions are always kept."),
        "keep_days": number(
            Policy.keep_days, 0, "Days to keep", "Also keep versions that were replaced this recently."
        ),
        "orphan_days": number(Policy.orphan_days, 0, "Days for orphans", "Leave unneeded files that are younger."),
    }


def refuse_unknown_params(context: Context, known: Collection[str]) -> None:
    """Airflow accepts any key, so a misspelt dry_run would start a real run."""
    for key in context["dag_run"].conf or {}:
        if key not in known:
            close = get_close_matches(key, known, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"The params are: {', '.join(known)}."
            raise SettingsError(f"This DAG has no param {key!r}. {hint}")
