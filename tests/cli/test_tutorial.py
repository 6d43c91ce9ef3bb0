"""Runs the tutorial as a reader would: its `sh` blocks go to one shell, exactly as they are written."""

import os
import re
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from latentprep.recipes.dataset import Dataset
from tests.cli.test_endings import COMMANDS
from tests.support.project import ROOT

TEXT = (ROOT / "docs/tutorial.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```", TEXT, re.DOTALL | re.MULTILINE)
NEXT_BLOCK, FAILED = "=== the next block", "=== failed"


def in_order(lines):
    """A pattern for these whole lines, with any others between them. Three dots stand for any text."""
    patterns = (re.escape(line).replace(re.escape("..."), ".*") for line in lines.splitlines() if line != "...")
    return re.compile("^" + r"\n(?:.*\n)*?".join(patterns) + "$", re.MULTILINE)


@pytest.mark.services  # for its time: each command is a process that imports torch
def test_the_commands_run_as_written_and_print_what_the_tutorial_shows(tmp_path):
    commands = [
        (text, after) for (kind, text), after in zip(BLOCKS, [*BLOCKS[1:], ("", "")], strict=True) if kind == "sh"
    ]
    script = f"trap 'echo {FAILED}' ERR\n" + "".join(f"{text}echo {NEXT_BLOCK}\n" for text, _ in commands)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "HOME": str(tmp_path), "HF_HUB_OFFLINE": "1"}
    printed = subprocess.check_output(
        ["bash", "-c", script], cwd=tmp_path, env=variables, stderr=subprocess.STDOUT, text=True, timeout=900
    )
    for (text, (kind, shown)), output in zip(commands, printed.split(NEXT_BLOCK)[:-1], strict=True):
        assert output.count(FAILED) == text.count("# this fails"), f"{text}\n{output}"
        assert kind != "text" or in_order(shown).search(output), f"{text}\n{shown}\n{output}"
    assert sum(kind == "text" for kind, _ in BLOCKS) == sum(after[0] == "text" for _, after in commands) > 5
    assert f"`{Dataset.load(tmp_path / 'tutorial/my-dataset.yaml').checkpoint}`" in TEXT


def test_the_commands_that_cannot_be_run_here_name_real_commands_and_extras():
    """The `console` blocks install packages, or need the real weights."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    lines = [shlex.split(line)[1:] for kind, text in BLOCKS if kind == "console" for line in text.splitlines()]
    assert {words[1] for words in lines if words[0] == "latentprep"} < COMMANDS.keys()
    assert [words[2] in (f".[{extra}]" for extra in extras) for words in lines if words[0] == "pip"] == [True]
