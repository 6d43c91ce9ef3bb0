"""The order of the steps is declared once, and a step has only what its signature asks for."""

import pytest

from latentprep.pipeline import graph
from latentprep.pipeline.artifacts import Planned
from latentprep.pipeline.step import Out, Step
from tests.support.extra_step import add_extra_steps, tally_of


def test_declared_steps_run_from_the_command_line(project, monkeypatch):
    add_extra_steps(monkeypatch)
    project.add_three().run()
    assert tally_of(project) == {"all": 3, "0": 3}


def with_step_after_plan(monkeypatch, function, stages=graph.stages):
    step = Step("meddle", function)
    monkeypatch.setattr(graph, "stages", lambda recipe: [*stages(recipe)[:4], [step], *stages(recipe)[4:]])


def test_a_step_writes_only_what_it_marks_as_out(project, monkeypatch):
    def unmarked(planned: Planned) -> None:
        planned.warnings.write([])

    def marked(planned: Out[Planned]) -> None:
        planned.warnings.write([])

    project.add_three().add("small", width=30, height=20)
    with_step_after_plan(monkeypatch, unmarked)
    with pytest.raises(AssertionError, match="must mark the argument as Out"):
        project.run()
    with_step_after_plan(monkeypatch, marked)
    assert project.run().warnings == []
