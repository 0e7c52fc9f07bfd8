"""A command as the job of a sweep: its `main` is called again and again, with other flags."""

import contextlib
import dataclasses
import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from absl import flags

from tff_air.computations import launch, run_flags
from tff_air.simulation.input_files import compute_source_checksum
from tff_air.simulation.sweeps import jobs


@dataclasses.dataclass(frozen=True)
class CommandJob(jobs.Job):
    """Its arguments are the text of each flag, or None to leave the flag out."""

    module: str

    def identity(self, arguments: jobs.Arguments) -> Any:
        """The command, and the content of every file, directory and pattern that a flag names."""
        texts = {name: os.path.expanduser(text) for name, text in arguments.items() if text}
        if "data_dir" in texts:
            joined = {name: os.path.join(texts["data_dir"], text) for name, text in texts.items()}
            texts |= {f"data_dir/{name}": x for name, x in joined.items() if os.path.isfile(x)}
            # The other files beside a table are no inputs.
            if "data_dir/dataset" in texts:
                del texts["data_dir"]
        # A flag may list several paths.
        digests = {
            name: list(map(compute_source_checksum, filter(None, [text, *text.split(",")])))
            for name, text in texts.items()
        }
        return [self.module.rpartition(".")[2], digests]

    def is_private(self, arguments: jobs.Arguments) -> bool:
        return any(arguments.get(name) for name in ("target_epsilon", "noise_multiplier"))

    def check(self, arguments: jobs.Arguments) -> None:
        with self.parsed(arguments) as main, run_flags.only_checking():
            main([self.module])

    def run(self, arguments: jobs.Arguments, folder: Path) -> None:
        place = {"root_output_dir": folder.parent, "experiment_name": folder.name}
        with self.parsed({**arguments, **place}) as main:
            main([self.module])

    @contextlib.contextmanager
    def parsed(self, arguments: jobs.Arguments) -> Iterator[Any]:
        """Gives the command's `main` while these flags are set, and no others."""
        command = importlib.import_module(self.module)
        own = launch.own_flags().values()
        # A command may also change a flag's default.
        saved = [(flag, dict(vars(flag))) for flag in own]
        try:
            for flag in own:
                flag.unparse()
            launch.set_defaults(command)
            given = (f"--{name}={text}" for name, text in arguments.items() if text is not None)
            flags.FLAGS([self.module, *given])
            yield command.main
        finally:
            for flag, state in saved:
                vars(flag).update(state)
