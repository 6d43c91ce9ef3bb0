"""Two more steps, one of them mapped, added as a contributor adds one: a function, and a line in the graph."""

from latentprep.pipeline import graph
from latentprep.pipeline.artifacts import LaidOut, Planned
from latentprep.pipeline.step import Batch, Step
from latentprep.store.backend import Backend


def tally(planned: Planned, store: Backend) -> None:
    store.write("tally/all", b"%d" % len(planned.samples.read()))


def tally_batch(batch: Batch, laid_out: LaidOut, store: Backend) -> None:
    store.write(f"tally/{batch}", b"%d" % len(laid_out.to_write.read(batch)))


def add_extra_steps(monkeypatch):
    def stages(recipe, real=graph.stages):
        *earlier, publish, export = real(recipe)
        added = [[Step("tally", tally)], [Step("tally_batch", tally_batch, graph.NEW_SHARDS)]]
        return [*earlier, *added, publish, export]

    monkeypatch.setattr(graph, "stages", stages)


def tally_of(project):
    return {
        entry.key.removeprefix("tally/"): int(project.store.read(entry.key)) for entry in project.store.list("tally/")
    }
