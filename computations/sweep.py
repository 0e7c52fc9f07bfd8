"""Runs a command over a grid of flags and seeds, and gives one table and plots of medians.

    tff-air sweep train --alpha=1.2,1.5,1.8 --fading=none,rayleigh --seed=0..4

Every flag of the command may list values: `a,b,c`, the whole numbers `0..4`, or `unset` to leave
the flag out. Repeating a flag adds values. In a value, write a comma as `\\,`; a flag that takes a
list keeps its commas. The same command resumes a sweep, and a larger grid does only the new runs.
"""

import importlib
import sys
import warnings

from absl import app, flags

from tff_air.computations import dispatch, flag_grids, launch, run_flags, shared_flags, sweep_flags

USAGE = "COMMAND [--flag=value,value,... ...]"

_TOGETHER = flags.DEFINE_list(
    "together", [], "Flags whose values go in pairs, first with first, and not all with all."
)
_DRY_RUN = shared_flags.take("dry_run")
# All else is the command's, and may have several values.
_OWN = frozenset(launch.own_flags()) - {run_flags.SEED.name}
_NOT_EXPERIMENTS = ("device", "serve", "setup", "sweep")
_MAX_PRINTED_ROWS = 40


def parse(argv: list[str]) -> list[str]:
    """Parses the sweep's own flags. Returns the program, the command, and the command's flags."""
    program, *words = argv
    commands = [name for name in dispatch.find_commands() if name not in _NOT_EXPERIMENTS]
    if not words or (command := words[0].replace("-", "_")) not in commands:
        raise app.UsageError(f"The command to sweep comes first: one of {', '.join(commands)}")
    importlib.import_module(f"{dispatch.__package__}.{command}")
    swept = launch.own_flags().keys() - _OWN
    own, others = [program], [program, command]
    for name, text in flag_grids.read_flags(flags.FLAGS.read_flags_from_files(words[1:])):
        (others if name in swept else own).append(f"--{name}={text}")
    flags.FLAGS(own)
    return others


def main(argv: list[str]) -> None:
    _, command, *words = argv
    axes = flag_grids.read_axes(list(flag_grids.read_flags(words)))
    grid, options = flag_grids.as_grid(axes, _TOGETHER.value), sweep_flags.options()

    from tff_air.computations.command_job import CommandJob
    from tff_air.privacy import accounting
    from tff_air.simulation.sweeps import grids, quantiles, running

    job, points = CommandJob(f"{dispatch.__package__}.{command}"), grids.expand(grid)
    for point in points:
        with job.parsed(point.arguments):
            pass
    swept = {name: values for name, axis in axes.items() if len(values := dict(axis)) > 1}
    sizes = ", ".join(f"{len(values)} of --{name}" for name, values in swept.items())
    print(f"{len(points):,} x {command}" + f": {sizes}" * bool(sizes), flush=True)
    if _DRY_RUN.value:
        for point in points:
            print(*(f"--{name}={point.labels[name]}" for name in swept))
        return

    output_dir = run_flags.output_dir(f"sweep-{command}")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: print(message, file=sys.stderr)
        result = running.sweep(job, grid, output_dir, **options)
    for metric in [m for m in result.chosen_metrics(options["plot"]) if m in result.runs][:1]:
        table = result.medians(metric, options["band"])
        table = table.drop(columns=[n for n in quantiles.TROUBLES if not table[n].any()])
        if metric == "epsilon":
            for name in "lower", "median", "upper":
                table[name] = table[name].map(accounting.rounded_up)
        print(metric, table.to_string(index=False, max_rows=_MAX_PRINTED_ROWS), sep="\n")
    print(result, f"Results: {output_dir}", sep="\n")
    if failed := result.counts["failed"]:
        raise ValueError(
            f"{failed:,} failed: see `error` in {output_dir / 'runs.csv'}, and the logs in "
            f"{output_dir / 'runs'}. The same command tries them again."
        )


if __name__ == "__main__":
    launch.run(main)
