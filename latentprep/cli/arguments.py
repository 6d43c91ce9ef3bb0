"""Arguments that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from latentprep.store.backend import Backend

File = Annotated[Path, typer.Argument(metavar="FILE", help="The dataset file.")]
Output = Annotated[str, typer.Argument(metavar="OUTPUT", help="The dataset's output (a folder or s3://), or its file.")]
Number = Annotated[int | None, typer.Option("--version", metavar="N", help="The version. The newest by default.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON instead of a summary.")]
All = Annotated[bool, typer.Option("--all", help="List everything, not the first few of each kind.")]


def open_store(output: str) -> "Backend":
    from latentprep import dataset_file
    from latentprep.store.locations import open_backend
    from latentprep.store.versions import Versions

    if not Path(output).is_file():
        return open_backend(output)
    dataset = dataset_file.load(Path(output))
    store = open_backend(dataset.output)
    Versions(store).newest_of(dataset.name)
    return store
