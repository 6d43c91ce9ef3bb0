"""Describes the public surface as nested maps, and finds what a description has lost since release 0.1.0.

released_surface.json is what these functions gave on that release. Add to it what a later release makes public, and
never change or remove an entry.
"""

import inspect
import json
import runpy
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path

import latentprep
from tests.compatibility import fixed

RELEASED = Path(__file__).with_name("released_surface.json")
RUNNERS = {
    "local": {"kind": "local"},
    "docker": {"kind": "docker", "image": "encoder"},
    "kubernetes": {"kind": "kubernetes", "image": "encoder"},
}


def released(part):
    return json.loads(RELEASED.read_bytes())[part]


def losses(before, now, where=""):
    """List what would break a caller. New entries are no loss, unless they are required."""
    if where.endswith("/required"):
        return [f"{where}: {name} is now required" for name in now if name not in before]
    if not (isinstance(before, dict) and isinstance(now, dict)):
        return [] if before == now else [f"{where}: was {before!r}, is now {now!r}"]
    gone = [f"{where}/{key}: is gone" for key in before if key not in now]
    return gone + [loss for key in before if key in now for loss in losses(before[key], now[key], f"{where}/{key}")]


# These two functions hold the only imports of internal modules in tests/compatibility/.


def _command_group():
    from typer.main import get_command

    from latentprep.cli import app

    return get_command(app)


def settings_of(file):
    """Give a dataset file's settings under the file's own keys, with the defaults filled in."""
    from latentprep.recipes.dataset import Dataset

    return Dataset.load(file).model_dump(mode="json", by_alias=True)


def commands():
    return {name: _command(command) for name, command in _command_group().commands.items() if not command.hidden}


def _command(command):
    """Arguments go by their position, and options by each of their spellings."""
    described, required = {}, []
    arguments = [param for param in command.params if param.param_type_name == "argument"]
    for param in command.params:
        names = [f"argument {arguments.index(param) + 1}"] if param in arguments else param.opts
        facts = {"takes a value": not getattr(param, "is_flag", False)}
        if param.required:
            required += names
        else:
            facts["default"] = json.loads(json.dumps(param.default, default=str))
        described |= dict.fromkeys(names, facts)
    return described | {"required": required}


def fields(printed):
    """Give the kind of each field of a JSON value. A list is described by its first item."""
    if isinstance(printed, dict):
        return {key: fields(value) for key, value in printed.items()}
    if isinstance(printed, list):
        return {"[]": fields(printed[0])} if printed else {}
    return {bool: "boolean", int: "number", float: "number", str: "text", type(None): "null"}[type(printed)]


def python_names():
    return {name: _class_or_function(getattr(latentprep, name)) for name in latentprep.__all__}


def _class_or_function(value):
    return methods(value) if inspect.isclass(value) else _signature(value)


def methods(kind):
    """Describe the class's public members that latentprep defines, and name the outside classes that it extends."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("latentprep")]
    members = {name: getattr(kind, name) for base in ours for name in vars(base) if not name.startswith("_")}
    described = {name: _signature(member) if callable(member) else "attribute" for name, member in members.items()}
    return described | {"extends": {base.__name__: True for base in kind.__mro__ if base not in ours}}


def _signature(function):
    described, required = {}, []
    for position, param in enumerate(inspect.signature(function).parameters.values()):
        if param.kind in (param.VAR_POSITIONAL, param.VAR_KEYWORD):
            described[param.kind.description] = True
            continue
        facts = {} if param.kind is param.KEYWORD_ONLY else {"position": position}
        if param.kind is not param.POSITIONAL_ONLY:
            facts["by name"] = True
        if param.default is param.empty:
            required.append(param.name)
        else:
            facts["default"] = repr(param.default)
        described[param.name] = facts
    return described | {"required": required}


def write_dataset_files(folder, runner):
    """Write a dataset file for each recipe, and a broken one. A DAG is built without reading source or output."""
    for recipe in fixed.CHECKPOINTS:
        name = recipe.replace(".", "")
        settings = {"name": name, "recipe": recipe, "source": "s3://raw/clips", "output": f"s3://latents/{name}"}
        (folder / f"{name}.yaml").write_text(json.dumps(settings | {"runner": RUNNERS[runner]}))
    (folder / "wrong.yaml").write_text("name: wrong")


def parse_dags():
    """Run the file that users copy into their DAG folder, on the dataset files in $LATENTPREP_DATASETS."""
    from airflow.sdk import DAG

    made = runpy.run_path(str(files("latentprep_dags") / "datasets.py"))
    return {dag.dag_id: dag for dag in made.values() if isinstance(dag, DAG)}


def dags(parsed, whole_order=True):
    """With `whole_order`, a task lists all that runs before it, so that a new task between two others is no loss."""

    def before(task):
        return sorted(task.get_flat_relative_ids(upstream=True) if whole_order else task.upstream_task_ids)

    return {
        dag_id: {
            "after": {task.task_id: dict.fromkeys(before(task), True) for task in dag.tasks},
            "params": {name: dag.params.get_param(name).value for name in dag.params},
            "assets": {asset.uri: asset.name for task in dag.tasks for asset in task.outlets},
        }
        for dag_id, dag in sorted(parsed.items())
    }


def load_plugin():
    (entry,) = entry_points(group="airflow.plugins", name="latentprep")
    return entry.load()()


def plugin():
    loaded, routes = load_plugin(), {}
    for mounted in loaded.fastapi_apps:
        for path, operations in mounted["app"].openapi()["paths"].items():
            for method, operation in operations.items():
                routes[f"{method.upper()} {mounted['url_prefix']}{path}"] = _query(operation)
    return {
        "name": loaded.name,
        "routes": routes,
        "views": {view["url_route"]: view["destination"] for view in loaded.external_views},
        "macros": {macro.__name__: _signature(macro) for macro in loaded.macros},
    }


def _query(operation):
    params = [param for param in operation.get("parameters", []) if param["in"] == "query"]
    described = {param["name"]: param["schema"].get("default") for param in params}
    return described | {"required": [param["name"] for param in params if param["required"]]}
