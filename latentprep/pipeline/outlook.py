"""How far the encoders of an unfinished run are, and how long they still need, from a listing and a few files."""

from typing import NamedTuple

from latentprep.encoders.spec import EncoderSpec
from latentprep.pipeline.artifacts import Encoded, Plan, Planned
from latentprep.pipeline.run import Run
from latentprep.pipeline.speeds import seconds_for
from latentprep.schema.errors import Missing
from latentprep.store.backend import THREADS
from latentprep.store.parallel import ahead

_TIMED_BATCHES = 8  # the latest that have finished. With those under way, they give the speed


class Outlook(NamedTuple):
    done: int
    total: int
    seconds_left: float | None  # on one device. None until the encoder has finished something in this store


def outlook_of(run: Run, plan: Plan) -> dict[str, Outlook]:
    """Gives each encoder's outlook, by its name."""
    return {spec.name: _outlook(run, plan, spec) for spec in run.dataset.recipe.encoders}


def _outlook(run: Run, plan: Plan, spec: EncoderSpec) -> Outlook:
    if not (total := plan.to_encode[spec.name]):
        return Outlook(0, 0, 0)
    try:
        sizes = Planned(run.folder).work(spec).sizes()
    except Missing:  # a guard stopped the plan before any batch was cut
        return Outlook(0, total, None)
    encoded = Encoded(run.folder)
    finished, begun = encoded.finished_and_begun(spec)
    results = list(ahead(lambda batch: encoded.result(spec, batch).read(), finished[-_TIMED_BATCHES:], THREADS))
    notes = list(ahead(lambda batch: encoded.progress(spec, batch).read(), begun, THREADS))
    # A batch's size may include the empty caption, which is in no total.
    done = min(total, sum(sizes[batch] for batch in finished) + sum(note.found + note.count for note in notes))
    cost_left = round(plan.costs.get(spec.name, 0) * (1 - done / total))
    if cost := sum(each.cost for each in results) + sum(note.cost for note in notes):
        seconds = sum(each.timing.elapsed for each in results) + sum(note.seconds for note in notes)
        return Outlook(done, total, cost_left * seconds / cost)
    return Outlook(done, total, seconds_for({spec.name: cost_left}, run.settings, run.store).get(spec.name, 0))
