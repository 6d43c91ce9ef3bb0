"""The routes. A request names a dataset, a version number, a bucket or a DAG run, and never a key in the store."""

from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError

from latentprep.recipes.dataset import Dataset
from latentprep.schema.errors import LatentprepError, Missing, PassingFault
from latentprep.store.backend import THREADS, Backend
from latentprep.store.marks import Marks
from latentprep.store.versions import Version, Versions
from latentprep_plugins import gallery, notices, overview, run_report
from latentprep_plugins.access import LoggedIn, Viewer, store_of
from latentprep_plugins.rendering import page

app = FastAPI(openapi_url=None, dependencies=[Depends(Viewer)])
PageNumber = Annotated[int, Query(ge=1, alias="page")]


@app.get("/")
def datasets_page(viewer: LoggedIn) -> Response:
    def newest(dataset: Dataset) -> Version | LatentprepError | None:
        try:
            return Versions(store_of(dataset)).newest_of(dataset.name)
        except LatentprepError as error:  # one store that is away must not hide the others
            return error

    datasets = viewer.datasets()
    with ThreadPoolExecutor(THREADS) as pool:
        rows = zip(datasets, pool.map(newest, datasets), map(viewer.last_run, datasets), strict=True)
        return page("datasets", rows=list(rows))


@app.get("/datasets/{name}")
def dataset_page(viewer: LoggedIn, name: str, version: int | None = None) -> Response:
    dataset = viewer.dataset(name)
    store = store_of(dataset)
    if (newest := Versions(store).newest_of(name)) is None:
        return page("unpublished", dataset=dataset, last_run=viewer.last_run(dataset))
    facts = overview.facts(store, _chosen(store, newest, version), newest)
    return page("dataset", dataset=dataset, last_run=viewer.last_run(dataset), **facts)


@app.get("/datasets/{name}/gallery")
def gallery_page(
    viewer: LoggedIn, name: str, version: int | None = None, bucket: str | None = None, number: PageNumber = 1
) -> Response:
    store, chosen = _published(viewer, name, version)
    return page("gallery", name=name, version=chosen, **gallery.facts(store, chosen, bucket, number))


@app.get("/datasets/{name}/notices.csv")
def dataset_notices(viewer: LoggedIn, name: str, version: int | None = None) -> Response:
    store, chosen = _published(viewer, name, version)
    versions = Versions(store)
    return notices.as_csv(f"{name}-v{chosen.number}", versions.rejections(chosen), versions.warnings(chosen))


@app.get("/report")
def report_page(viewer: LoggedIn, dag_id: str, run_id: str) -> Response:
    if (found := viewer.run(dag_id, run_id)) is None:
        advice = "If this is one, its dataset file is broken or gone, or you may not read its refresh DAG."
        message = "Only the DAGs of latentprep's datasets have reports."
        return page("message", title="No report", message=message, advice=advice)
    return page("report", dataset=found[0], dag_run=found[1], **run_report.facts(*found))


@app.get("/report/notices.csv")
def report_notices(viewer: LoggedIn, dag_id: str, run_id: str) -> Response:
    found = viewer.run(dag_id, run_id)
    if found is None or (report := run_report.facts(*found).get("report")) is None:
        raise HTTPException(404, "That run has no list of rejections.")
    return notices.as_csv(f"{report.dataset}-{report.run}", report.rejected, report.warnings)


def _published(viewer: Viewer, name: str, number: int | None) -> tuple[Backend, Version]:
    store = store_of(viewer.dataset(name))
    if (newest := Versions(store).newest_of(name)) is None:
        raise HTTPException(404, "This dataset has no version yet.")
    return store, _chosen(store, newest, number)


def _chosen(store: Backend, newest: Version, number: int | None) -> Version:
    if number is None or number == newest.number:
        return newest
    if not 1 <= number < newest.number:
        raise HTTPException(404, f"There is no such version. The newest is {newest.number}.")
    if number in Marks(store, "expired"):
        raise HTTPException(404, f"Version {number} was expired by a clean-up.")
    return Versions(store).read(number)


@app.exception_handler(HTTPException)
def _refused(_: Request, error: HTTPException) -> Response:
    title = {401: "Log in first", 403: "Not allowed"}.get(error.status_code, "Not found")
    return page("message", error.status_code, title=title, message=error.detail)


@app.exception_handler(RequestValidationError)
def _malformed(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    return page("message", 400, title="That address is wrong", message=f"{first['loc'][-1]}: {first['msg']}.")


@app.exception_handler(LatentprepError)
def _unreadable(_: Request, error: LatentprepError) -> Response:
    if isinstance(error, PassingFault):
        advice = "Airflow's API server reads the store itself. Check that it can reach it, and reload."
        return page("message", 503, title="The store cannot be reached", message=str(error), advice=advice)
    advice = (
        "A refresh mends the newest version, and `latentprep mend` the shards of any."
        if isinstance(error, Missing)
        else ""
    )
    return page("message", 502, title="The store cannot be read", message=str(error), advice=advice)
