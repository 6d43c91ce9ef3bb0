"""FastVideo 0.2.1's own data loader, without the rest of FastVideo."""

import logging
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace

ROOT = Path(__file__).parents[2] / ".tools" / "fastvideo" / "fastvideo"


def _register(name, **attributes):
    sys.modules[name] = ModuleType(name)
    vars(sys.modules[name]).update(attributes)


def load(module):
    assert ROOT.is_dir(), "`make test` installs FastVideo"
    if "fastvideo" not in sys.modules:
        # Empty packages, since the real ones import the whole trainer.
        for package in ("", ".dataset", ".dataset.dataloader"):
            _register(f"fastvideo{package}", __path__=[str(ROOT.joinpath(*package.split(".")))])
        _register("fastvideo.platforms", current_platform=None)
        _register("fastvideo.logger", init_logger=logging.getLogger)
        _register(
            "fastvideo.distributed",
            get_world_rank=lambda: 0,
            get_world_size=lambda: 1,
            get_sp_world_size=lambda: 1,
            get_world_group=lambda: SimpleNamespace(barrier=lambda: None),
        )
    return import_module(f"fastvideo.dataset.{module}")
