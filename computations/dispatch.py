"""The `tff-air` executable, which hands its arguments to the command that they name."""

import ast
import difflib
import importlib
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import app

import tff_air
from tff_air.computations import launch


def find_commands(folder: Path = Path(__file__).parent) -> dict[str, str]:
    """Returns each command's summary by name, read from its source so that none is imported."""
    commands = {}
    for path in sorted(folder.glob("*.py")):
        module = ast.parse(path.read_bytes())
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            commands[path.stem] = (ast.get_docstring(module) or "").partition("\n")[0]
    return commands


def dispatch(arguments: Sequence[str] | None = None) -> None:
    """Runs `tff-air COMMAND --flags`; `arguments` are by default those of this process."""
    word, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if word == "help" and rest:
        word, rest = rest[0], ["--help"]
    name = word.replace("-", "_")
    with launch.reporting_mistakes("tff-air"):
        commands = find_commands()
        if word in (*launch.HELP_FLAGS, "help"):
            print(_overview(commands), flush=True)
        elif word == "--version":
            print(f"tff-air {tff_air.__version__}")
        elif name in commands:
            launch.run(importlib.import_module(f"{__package__}.{name}").main, rest)
        elif word.startswith("-"):
            raise app.UsageError(f"A command comes before {word}: one of {', '.join(commands)}")
        else:
            guesses = difflib.get_close_matches(name.lower(), commands) or commands
            raise app.UsageError(f"Unknown command {word!r}: did you mean {' or '.join(guesses)}?")


def _overview(commands: dict[str, str]) -> str:
    width = max(map(len, commands))
    return "\n".join(
        [
            "usage: tff-air COMMAND [--flag=value ...]",
            "",
            str(tff_air.__doc__).partition("\n")[0],
            "",
            *(f"  {name:<{width}}  {summary}" for name, summary in commands.items()),
            "",
            "`tff-air COMMAND --help` lists a command's flags.",
        ]
    )
