"""The command that tries all that a run needs."""

import json

import typer

from latentprep.cli.arguments import File, Json
from latentprep.cli.console import complain, count, say


def doctor(file: File, as_json: Json = False) -> None:
    """Try all that a run needs, and say what to mend."""
    from latentprep.doctor import examine

    findings = []
    for finding in examine(file):
        findings.append(finding)
        if not as_json:
            state = "PROBLEM" if finding.state == "problem" else finding.state
            say(f"{state:<10} {finding.subject:<19} {finding.detail}".replace("\n", "\n" + " " * 31))
    problems = sum(finding.state == "problem" for finding in findings)
    if as_json:
        print(json.dumps({"ok": not problems, "findings": [finding.model_dump() for finding in findings]}))
    if problems:
        complain(f"{count(problems, 'problem')} to mend before a run.")
        raise typer.Exit(1)
    if not as_json:
        say("Nothing that was tried stands in the way of a run.")
