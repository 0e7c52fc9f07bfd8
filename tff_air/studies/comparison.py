"""What the studies share that compare some uplinks over some seeds."""

import abc
import dataclasses
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import pandas as pd

from tff_air import aggregators, files, radio, runtime
from tff_air.aggregators import repeating
from tff_air.radio import printing
from tff_air.simulation import plots, results, stages, streams
from tff_air.studies import cases as study_cases
from tff_air.studies import intervals
from tff_air.studies.figures import contract

MAX_ROUNDS = 10**6


@dataclasses.dataclass(frozen=True)
class Uplink:
    """A channel, and the stages around it. The attributes are those of `simulation.Experiment`."""

    channel: radio.Channel
    _: dataclasses.KW_ONLY
    aggregator: stages.AggregatorSource = aggregators.OverTheAirMeanFactory
    repeats: int = 1
    combine_repeats: repeating.Combination = "median"
    receiver: radio.Receiver | None = None

    def __post_init__(self) -> None:
        repeating.check_repeats(self.repeats, self.combine_repeats)
        self.factory(0)  # A mismatch shows before any long work.

    __repr__ = printing.changed_fields

    def factory(self, seed: int) -> Any:
        channel_seed = streams.derive_seed(seed, "channel")
        factory = stages.create_factory(self.aggregator, self.channel, channel_seed)
        return stages.receiving(factory, self.repeats, self.combine_repeats, self.receiver)


def as_uplinks(given: Mapping[str, Uplink | radio.Channel]) -> dict[str, Uplink]:
    if not isinstance(given, Mapping) or not given:
        raise ValueError(f"`uplinks` must map labels to channels or uplinks, found {given!r}.")
    return {name: x if isinstance(x, Uplink) else Uplink(x) for name, x in given.items()}


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Comparison(abc.ABC):
    """Measurements for each setting and seed.

    Attributes:
      table: All that was measured, tidy.
    """

    table: pd.DataFrame

    NAME: ClassVar[str]  # of the plot
    TABLE: ClassVar[str]
    KEYS: ClassVar[list[str]]  # the columns that tell settings apart

    @abc.abstractmethod
    def condense(self, run: pd.DataFrame) -> dict[str, float]:
        """The quantities of one setting and seed."""

    @abc.abstractmethod
    def plot(self) -> plots.Figure: ...

    @property
    def runs(self) -> pd.DataFrame:
        """A row of quantities for each setting and seed."""
        keys = [*self.KEYS, "seed"]
        return pd.DataFrame(
            dict(zip(keys, values, strict=True)) | self.condense(run)
            for values, run in self.table.groupby(keys, sort=False)
        )

    @property
    def quantities(self) -> pd.DataFrame:
        """A row for each setting, with each quantity's `Interval` over the seeds."""
        by_setting = self.runs.drop(columns="seed").groupby(self.KEYS, sort=False)
        return by_setting.agg(intervals.over_seeds)

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds: each setting's quantities, by its labels."""
        summary = {}
        for labels, row in self.quantities.iterrows():
            setting = ", ".join(map(str, labels if isinstance(labels, tuple) else [labels]))
            summary[setting] = {name: dataclasses.asdict(found) for name, found in row.items()}
        return summary

    def __repr__(self) -> str:
        return f"Medians over seeds, with intervals:\n{self.quantities.astype(str).to_string()}"


Kind = TypeVar("Kind", bound=Comparison)


def compare(
    kind: type[Kind],
    run: Callable[..., pd.DataFrame],
    cases: Iterable[Mapping[str, Any]],
    seeds: Sequence[int],
    settings: Mapping[str, Any],
    output_dir: files.FilePath | None,
    progress: bool,
    notes: Mapping[str, Any] | None,
) -> Kind:
    """Joins the tables of `run(**case, seed=seed)` on our runtime, and writes any results.

    Finished runs are kept until the whole is, so a stopped study goes on and a new one starts anew.
    """

    def compiled(**case: Any) -> pd.DataFrame:
        with runtime.execution_context(case["seed"]):
            return run(**case)

    seeds = list(seeds)
    contract.check_seeds(seeds)
    work = [{**case, "seed": seed} for case in cases for seed in seeds]
    settings = {"study": kind.NAME, **settings, "seeds": seeds}
    with results.working_in(output_dir, settings, notes) as folder:
        kept = folder.path / "unfinished" if folder else None
        result = kind(study_cases.run_all(kind.NAME, compiled, work, settings, kept, progress))
        if folder:
            folder.save_table(kind.TABLE, result.table)
            folder.save_table("runs", result.runs)
            folder.save_figure(kind.NAME, result.plot())
            shutil.rmtree(str(kept))
            folder.finish({"quantities": result.summary})
    return result
