"""The routes. A request names a dataset, a version number, a sample or a DAG run, and never a key in the store."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, HTTPException, Query, Response

from latentprep.pipeline.artifacts import Planned
from latentprep.pipeline.run import Run
from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import LatentprepError, Missing
from latentprep.store.backend import THREADS
from latentprep.store.version_file import Version
from latentprep_plugins import changes, gallery, overview, refusals, run_report
from latentprep_plugins.access import BrokenFile, FileIsBroken, LoggedIn, Viewer, store_of
from latentprep_plugins.rendering import link, page
from latentprep_plugins.shown import Requested, Shown, versions_in

app = FastAPI(openapi_url=None, dependencies=[Depends(Viewer)], exception_handlers=refusals.HANDLERS)
PageNumber = Annotated[int, Query(ge=1, alias="page")]
Text = Annotated[str, Query(alias="q")]
Kind = Literal["", "rejection", "warning"]


@app.get("/")
def datasets_page(viewer: LoggedIn) -> Response:
    def newest(dataset: Dataset) -> Version | LatentprepError | None:
        try:
            return versions_in(store_of(dataset)).newest_of(dataset.name)
        except LatentprepError as error:  # one store that is away must not hide the others
            return error

    datasets = viewer.datasets()
    with ThreadPoolExecutor(THREADS) as pool:
        runs = (viewer.last_run(dataset.name) for dataset in datasets)
        rows = list(zip(datasets, pool.map(newest, datasets), runs, strict=True))
    return page("datasets", rows=rows, broken=[(file, viewer.last_run(file.name)) for file in viewer.broken_files()])


@app.get("/datasets/{name}")
def dataset_page(viewer: LoggedIn, name: str, version: int | None = None) -> Response:
    dataset, last_run = viewer.dataset(name), viewer.last_run(name)
    if (shown := Shown.find(dataset, version)) is None:
        return page("unpublished", dataset=dataset, last_run=last_run)
    return _page_of(shown, "dataset", newest=shown.newest, last_run=last_run, **overview.facts(shown))


@app.get("/datasets/{name}/gallery")
def gallery_page(
    shown: Requested,
    text: Text = "",
    bucket: str | None = None,
    source: str | None = None,
    split: str | None = None,
    warning: str | None = None,
    number: PageNumber = 1,
) -> Response:
    asked = {"bucket": bucket, "source": source, "split": split, "warning": warning}
    filters = {kind: value for kind, value in asked.items() if value}
    return _page_of(shown, "gallery", **gallery.facts(shown, text.strip(), filters, number))


@app.get("/datasets/{name}/sample")
def sample_page(shown: Requested, sample_id: Annotated[str | None, Query(alias="id")] = None) -> Response:
    return _page_of(shown, "sample", **gallery.sample_facts(shown, sample_id))


@app.get("/datasets/{name}/changes")
def changes_page(shown: Requested, how: changes.How | None = None, number: PageNumber = 1) -> Response:
    title = f"What changed in version {shown.version.number}"
    if isinstance(facts := shown.with_changes(partial(changes.facts, how=how, number=number)), str):
        return page("message", title=title, message=facts)
    return _page_of(shown, "changes", title=title, parent=shown.version.parent, **facts)


@app.get("/datasets/{name}/notices")
def notices_page(
    shown: Requested, text: Text = "", kind: Kind = "", reason: str = "", number: PageNumber = 1
) -> Response:
    return _page_of(shown, "notices", **shown.notices().facts(text, kind, reason, number))


@app.get("/datasets/{name}/notices.csv")
def dataset_notices(shown: Requested) -> Response:
    return shown.notices().as_csv(f"{shown.version.dataset}-v{shown.version.number}")


def _page_of(shown: Shown, template: str, **values: object) -> Response:
    """Renders a page about a version. `to` gives the addresses of that version's other pages."""
    name, version = shown.version.dataset, shown.version
    to = partial(link, "datasets", name, version=version.number)
    return page(template, name=name, version=version, to=to, **values)


@app.get("/report")
def report_page(viewer: LoggedIn, dag_id: str, run_id: str) -> Response:
    if (found := viewer.run(dag_id, run_id)) is None:
        advice = "If this is one, its dataset file is gone or has another name, or you may not read its refresh DAG."
        message = "Only the DAGs of latentprep's datasets have reports."
        return page("message", title="No report", message=message, advice=advice, broken=viewer.broken_files())
    to = partial(link, "report", dag_id=dag_id, run_id=run_id)
    return page("report", to=to, **run_report.facts(*found))


def _run_in_the_store(viewer: LoggedIn, dag_id: str, run_id: str) -> Run:
    if found := viewer.run(dag_id, run_id):
        owner, dag_run = found
        if isinstance(owner, BrokenFile):
            raise FileIsBroken(owner.error)
        try:
            if run := run_report.open_run(owner, dag_run):
                return run
        except Missing as error:
            raise HTTPException(404, "That run's files are gone, as after a clean-up.") from error
    raise HTTPException(404, "That run has made no such list.")


RequestedRun = Annotated[Run, Depends(_run_in_the_store)]


@app.get("/report/changes")
def report_changes_page(run: RequestedRun, how: changes.How | None = None, number: PageNumber = 1) -> Response:
    title = "What the run changes"
    if (planned := run_report.planned_changes(run, Planned(run.folder).summary.find())) is None:
        message = "It has no plan yet, it keeps all rows as they are, or it makes the first version."
        return page("message", title=title, message=message)
    return _page_about(run, "changes", title=title, parent=run.settings.parent, **changes.facts(*planned, how, number))


@app.get("/report/notices")
def report_notices_page(
    run: RequestedRun, text: Text = "", kind: Kind = "", reason: str = "", number: PageNumber = 1
) -> Response:
    return _page_about(run, "notices", **run_report.notices_of(run).facts(text, kind, reason, number))


@app.get("/report/notices.csv")
def report_notices(run: RequestedRun) -> Response:
    return run_report.notices_of(run).as_csv(f"{run.dataset.name}-{run.id}")


def _page_about(run: Run, template: str, **values: object) -> Response:
    """Renders a list of a run's. `to` gives the addresses of that run's other pages."""
    request = run.settings.request
    to = partial(link, "report", dag_id=f"{run.dataset.name}_{request.kind}", run_id=request.label)
    return page(template, name=run.dataset.name, version=None, to=to, **values)
