"""Recipes that another package brings."""

import sys

import pytest

import latentprep
from latentprep import recipes
from latentprep.schema.errors import SettingsError

MODULE = """
from dataclasses import replace
from latentprep.recipes import get_recipe
from tests.support.toy import TOY

SHORT_WAN = replace(get_recipe("wan-2.2"), name="short-wan", frames=(5,), fps=24.0)
OWN = replace(TOY, name="own")
"""
POINTS = """
[latentprep.recipes]
short-wan = more_recipes:SHORT_WAN
own = more_recipes:OWN
broken = no_such_module:RECIPE
misnamed = more_recipes:OWN
wan-2.1 = more_recipes:OWN
twice = more_recipes:OWN
"""


@pytest.fixture(autouse=True)
def _installed(tmp_path, monkeypatch):
    site = tmp_path / "site"
    for package, points in {"more_recipes": POINTS, "rival": "[latentprep.recipes]\ntwice = rival:RECIPE"}.items():
        (info := site / f"{package}-1.0.dist-info").mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(points)
    (site / "more_recipes.py").write_text(MODULE)
    monkeypatch.syspath_prepend(site)
    recipes._entry_points.cache_clear()
    yield
    recipes._entry_points.cache_clear()
    sys.modules.pop("more_recipes", None)


def test_a_new_choice_of_our_encoders_runs_and_reuses_their_features(project, tiny_checkpoints, calls):
    project.add_three().set(recipe="wan-2.2", checkpoint=str(tiny_checkpoints("wan-2.2"))).run()
    calls.take()
    report = project.set(recipe="short-wan", video={"sizes": "48x32"}).run()
    assert (report.recipe, report.buckets, calls.take(), project.problems()) == ("short-wan", {"48x32x5": 3}, {}, [])


def test_rows_with_columns_of_its_own_are_collated_by_its_rules(project, tiny_checkpoints):
    project.add_three().set(recipe="own", checkpoint=str(tiny_checkpoints("toy")), video=None).run()
    assert "prompted_mask" in latentprep.collate(list(project.rows().values()))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("broken", "cannot be loaded from no_such_module:RECIPE: ModuleNotFoundError"),
        ("misnamed", "must name a Recipe whose name is 'misnamed'"),
        ("twice", "both more_recipes:OWN and rival:RECIPE"),
        ("unknown", "Choose from: hunyuan-video-1.5, .*, own, short-wan"),
    ],
)
def test_a_faulty_one_is_named_when_it_is_asked_for(project, name, message):
    with pytest.raises(SettingsError, match=message):
        project.set(recipe=name).attempt(dry_run=True)


def test_none_replaces_one_of_ours_or_is_imported_for_it():
    assert (recipes.get_recipe("wan-2.1"), "more_recipes" in sys.modules) == (recipes.WAN, False)
