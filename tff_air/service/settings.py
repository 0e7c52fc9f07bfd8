"""What the operator decides: for one process, and for the whole service."""

import dataclasses
import functools
import json
import reprlib
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tff_air import files
from tff_air.service import fields, wire
from tff_air.service.catalogue import SERVICES

SELECTIONS = ("fairness", "data", "link")
MAX_DEVICES = 100_000


@dataclasses.dataclass(frozen=True)
class ProcessSettings:
    """One run of a service.

    Attributes:
      name: Unique among the processes.
      service: A name from the catalogue.
      features: The columns that the model reads.
      target: The column that it predicts.
      options: The service's own settings.
      selection: Who goes first: by `fairness` those heard least often, by `data` those with the
        most examples, by `link` those with the best SNR.
      participants: The most devices in a round. By default all that are present.
      quorum: A round with fewer reports is abandoned. By default the service's minimum cohort.
      wait_for_devices: The first round waits for this many. By default the quorum.
      deadline_seconds: How long a round stays open.
      gather_seconds: How long to wait for more devices, once enough have come.
      pause_seconds: Between rounds.
      report_limit: A report with a larger entry is refused.
      guard_differences: What happens if a combination of this process's exact sums would single
        out fewer devices than the quorum. `"auto"` masks the new sum with secret weights, `True`
        leaves reports out or waits for missing devices, and `False` releases the exact sum.
    """

    name: str
    service: str
    features: Sequence[str]
    target: str
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    selection: str = "fairness"
    participants: int | None = None
    quorum: int | None = None
    wait_for_devices: int | None = None
    deadline_seconds: float = 60.0
    gather_seconds: float = 2.0
    pause_seconds: float = 0.0
    report_limit: float = wire.LARGEST_ENTRY
    guard_differences: bool | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        fields.check_name("name", self.name)
        fields.check_choice("service", self.service, SERVICES)
        self._check_columns()
        # Defaults are written out, so that a stored process never changes with them.
        object.__setattr__(self, "options", dataclasses.asdict(self.service_options))
        fields.check_choice("selection", self.selection, SELECTIONS)
        for name in "participants", "quorum", "wait_for_devices":
            if getattr(self, name) is not None:
                fields.check_whole(name, getattr(self, name), 2, MAX_DEVICES)
        fields.check_real("deadline_seconds", self.deadline_seconds, 0.01, 86_400)
        for name in "gather_seconds", "pause_seconds":
            fields.check_real(name, getattr(self, name), 0, 86_400)
        fields.check_real("report_limit", self.report_limit, 1, wire.LARGEST_ENTRY)
        if not (isinstance(self.guard_differences, bool) or self.guard_differences == "auto"):
            raise ValueError(
                '`guard_differences` must be "auto", true or false, found '
                f"{reprlib.repr(self.guard_differences)}."
            )
        if self.guard_differences is True and self.participants:
            raise ValueError(
                "`guard_differences` is true, which selects all devices: leave `participants` out."
            )

    def _check_columns(self) -> None:
        most = SERVICES[self.service].max_features
        if not (isinstance(self.features, list | tuple) and 0 < len(self.features) <= most):
            raise ValueError(f"`features` must be a list of 1 to {most:,} names.")
        object.__setattr__(self, "features", tuple(self.features))
        for name in self.columns:
            fields.check_name("A column's name", name)
        if len(set(self.columns)) < len(self.columns):
            raise ValueError("`features` and `target` must all be different columns.")

    @property
    def columns(self) -> tuple[str, ...]:
        return *self.features, self.target

    @functools.cached_property
    def service_options(self) -> Any:
        return fields.build(SERVICES[self.service].options, self.options)

    @property
    def metric(self) -> str:
        return "accuracy" if self.service_options.classes else "mse"


@dataclasses.dataclass(frozen=True)
class Limits:
    """What holds for every process.

    Attributes:
      min_cohort: Nothing is released from fewer devices.
      max_open_rounds: Rounds at once, over all processes. Others wait in order of arrival.
      max_processes: Processes that have not ended.
      max_round_bytes: A round selects no more devices than this much memory holds reports of.
    """

    min_cohort: int = 3
    max_open_rounds: int = 4
    max_processes: int = 32
    max_round_bytes: int = 2**28

    def __post_init__(self) -> None:
        fields.check_whole("min_cohort", self.min_cohort, 2, MAX_DEVICES)
        fields.check_whole("max_open_rounds", self.max_open_rounds, 1, 1000)
        fields.check_whole("max_processes", self.max_processes, 1, 1000)
        fields.check_whole("max_round_bytes", self.max_round_bytes, 1, 2**40)

    def quorum(self, settings: ProcessSettings) -> int:
        return max(settings.quorum or 0, self.min_cohort)

    def check(self, settings: ProcessSettings) -> None:
        if settings.quorum is not None and settings.quorum < self.min_cohort:
            raise ValueError(
                f"`quorum` must be at least the minimum cohort of {self.min_cohort}, "
                f"found {settings.quorum}."
            )
        if settings.participants is not None and settings.participants < self.quorum(settings):
            raise ValueError(
                f"`participants` must be at least the quorum of {self.quorum(settings)}, "
                f"found {settings.participants}."
            )


def read_processes(path: files.FilePath) -> list[ProcessSettings]:
    """From a JSON file with one process's settings, or a list of them."""
    try:
        given = json.loads(files.read_bytes(path))
        listed = given if isinstance(given, list) else [given]
        return [fields.build(ProcessSettings, each) for each in listed]
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} does not describe processes in JSON: {error}") from None
