"""Runs a script without the ten seconds that a new process would spend on importing torch and diffusers."""

import runpy
import sys
from unittest.mock import patch


def python_in_this_process(command, check=True):
    """Takes `python SCRIPT ...` or `python -m MODULE ...`, as subprocess.run does."""
    program, *arguments = map(str, command)
    assert program == sys.executable
    run, arguments = (runpy.run_module, arguments[1:]) if arguments[0] == "-m" else (runpy.run_path, arguments)
    with patch.object(sys, "argv", arguments):
        try:
            run(arguments[0], run_name="__main__")
        except SystemExit as ended:
            assert not (check and ended.code), f"{arguments} ended with {ended.code}"  # noqa: PT017
