"""Flags that every experiment has: its seed, and where its results go."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from absl import flags

from tff_air.computations import choices, launch

SEED = flags.DEFINE_integer("seed", 0, "Fixes every random draw.", 0, 2**62)
_ROOT = flags.DEFINE_string("root_output_dir", "results", "The folder of all results folders.")
_NAME = flags.DEFINE_string(
    "experiment_name", None, "This run's folder. By default a name made from the settings."
)
choices.require(
    _NAME,
    lambda name: bool(Path(name).parts) and not {"..", "/"} & set(Path(name).parts),
    "it must name a folder inside --root_output_dir",
)


class _FlagsAreFine(BaseException):
    pass


_checking = False


@contextlib.contextmanager
def only_checking() -> Iterator[None]:
    """Ends a command's `main` quietly where it asks for its folder."""
    global _checking
    _checking = True
    try:
        with contextlib.suppress(_FlagsAreFine):
            yield
    finally:
        _checking = False


def name_for(prefix: str, settings: Any) -> str:
    """A folder name that is the same for the same settings, and differs for others."""
    from tff_air.simulation import descriptions, migrations

    described = descriptions.describe(settings)
    path = Path(_ROOT.value, f"{prefix}-{migrations.compute_name_digest(described)[:8]}")
    return migrations.find_version_1_directory(path.expanduser(), described).name


def output_dir(default_name: str, settings: Any = None) -> Path:
    """The results folder. Ask for it once the flags have been checked, and before any long work."""
    if _checking:
        raise _FlagsAreFine
    path = Path(_ROOT.value, _NAME.value or default_name).expanduser()
    if settings is None:
        return path
    from tff_air.simulation import results

    return results.find_directory(path, settings)


def flag_values() -> dict[str, Any]:
    """The command's own flags, for the record."""
    return {name: flag.value for name, flag in launch.own_flags().items()}


def given_seed() -> int | None:
    """For private noise, which only a --seed that is really given may fix."""
    return SEED.value if SEED.present else None


def run_study(
    name: str,
    study: Callable[..., Any],
    *arguments: Any,
    settings: Any = None,
    about: Iterable[object] = (),
    **options: Any,
) -> Any:
    """Runs a study into its folder, and shows what it found.

    The folder is named after `settings`, which are by default the study's arguments and options.
    Whatever is in `about` is printed first.
    """
    folder = output_dir(name_for(name, [arguments, options] if settings is None else settings))
    for part in about:
        print(part, flush=True)
    result = study(*arguments, **options, output_dir=folder, notes={"flags": flag_values()})
    show(result, folder)
    return result


def show(result: object, folder: Path) -> None:
    plots = (f"Plot: {path}" for path in sorted(folder.glob("*.png")))
    print(result, f"Results: {folder}", *plots, sep="\n")
