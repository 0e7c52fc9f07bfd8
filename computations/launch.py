"""Runs a command: parses its flags, shows its help, and reports a user's mistake in one line."""

import atexit
import contextlib
import gc
import os
import re
import signal
import sys
import textwrap
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import NoReturn

from absl import app, flags, logging

from tff_air.stack import StackError

FAILURE = 1
BAD_USAGE = 2
INTERRUPTED = 128 + signal.SIGINT
HELP_FLAGS = ("-h", "-help", "--help", "--helpshort")

_WIDTH = 94


def run(main: Callable[[list[str]], object], arguments: Sequence[str] | None = None) -> NoReturn:
    """Parses the flags, calls a command's `main(argv)`, and exits.

    Args:
      main: The command's entry point. Its module gives the command's name and description. If the
        command takes more than flags, its module has a `USAGE` and a `parse(argv)` of its own.
      arguments: The command's flags; by default, those of this process.
    """
    module = sys.modules[main.__module__]
    program = f"tff-air {Path(str(module.__file__)).stem}"
    arguments = sys.argv[1:] if arguments is None else arguments

    # TensorFlow makes millions of lasting objects. Searching them for cycles again and again, and
    # once more at exit, would take a quarter of a short run.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    atexit.register(gc.freeze)

    def call_main(argv: list[str]) -> object:
        if not flags.FLAGS["verbosity"].present:
            # absl has raised it to INFO, where TFF narrates every step.
            logging.set_verbosity(logging.WARNING)
        with reporting_mistakes(program):
            return main(argv)

    with reporting_mistakes(program):
        set_defaults(module)
        if any(argument in HELP_FLAGS for argument in arguments):
            print(_help(program, module), flush=True)
            sys.exit(0)
        app.run(
            call_main, argv=[program, *arguments], flags_parser=getattr(module, "parse", _parse)
        )
    raise AssertionError("absl's app.run always exits.")


@contextlib.contextmanager
def reporting_mistakes(program: str) -> Iterator[None]:
    """Turns what a user can mend into one line and an exit status. Bugs keep their traceback."""
    try:
        yield
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:
        # The reader, such as `head`, has left. Python would complain again as it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(128 + signal.SIGPIPE)
    except (flags.Error, app.UsageError) as error:
        _fail(program, f"{error} (see `{program} --help`)", BAD_USAGE)
    except (StackError, ValueError, OSError) as error:
        if logging.level_debug():
            raise
        _fail(program, str(error) or type(error).__name__, FAILURE)


def set_defaults(command: ModuleType) -> None:
    """Applies a command's `DEFAULTS`, for flags that it shares with others."""
    for name, default in getattr(command, "DEFAULTS", {}).items():
        flags.FLAGS.set_default(name, default)


def own_flags() -> dict[str, flags.Flag]:
    return {flag.name: flag for defined in _flags_by_module().values() for flag in defined}


def _flags_by_module() -> dict[str, list[flags.Flag]]:
    """A process imports one command, so every flag that is not a library's is that command's."""
    return {
        owner: defined
        for owner, defined in flags.FLAGS.flags_by_module_dict().items()
        if not owner.startswith(("absl", "tensorflow"))
    }


def _fail(program: str, message: str, status: int) -> NoReturn:
    print(f"{program}: {' '.join(map(str.strip, message.splitlines()))}", file=sys.stderr)
    sys.exit(status)


def _parse(argv: list[str]) -> list[str]:
    program, *stray = flags.FLAGS(argv)
    if stray and os.path.isfile(stray[0]):
        pattern = Path(stray[0]).with_stem("*")
        raise app.UsageError(
            f"Found the file name {stray[0]!r} among the flags. If the shell expanded a pattern, "
            f"quote it, as in '{pattern}', or give the folder"
        )
    if stray:
        raise app.UsageError(f"Unexpected argument {stray[0]!r}: flags are written --name=value")
    return [program]


def _help(program: str, command: ModuleType) -> str:
    """The command's own flags come first, and the others by topic."""
    usage = getattr(command, "USAGE", "[--flag=value ...]")
    lines = [f"usage: {program} {usage}", "", (command.__doc__ or "").strip()]
    # absl knows the module that runs as a script by its path.
    groups = [(sys.modules.get(name, command), x) for name, x in _flags_by_module().items()]
    for owner, defined in sorted(groups, key=lambda group: group[0] is not command):
        topic = "This command's flags" if owner is command else str(owner.__doc__).splitlines()[0]
        lines += ["", f"{topic.removesuffix('.')}:", *map(_flag_help, defined)]
    footer = "--flagfile=FILE reads flags from a file. --verbosity=1 shows an error's traceback."
    return "\n".join([*lines, "", footer])


def _flag_help(flag: flags.Flag) -> str:
    spelling = f"--[no]{flag.name}" if flag.boolean else f"--{flag.name}"
    default = (flag.default_as_str or "unset").strip("'") or "empty"
    if isinstance(flag.parser, flags.IntegerParser) and (most := flag.parser.upper_bound):
        default += f"; at most {most:,}"
    # absl lists an enumeration's values with no place to break the line.
    text = re.sub(r"^<(\S+)>:", lambda found: f"{found[1].replace('|', ' | ')}:", flag.help)
    return f"  {spelling}  (default: {default})\n" + textwrap.indent(
        textwrap.fill(text, _WIDTH), " " * 6
    )
