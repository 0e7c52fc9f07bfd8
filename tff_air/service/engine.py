"""The computation engine: it turns a round's reports into the next state, model and score."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_federated as tff

from tff_air import aggregators, runtime
from tff_air.service import wire
from tff_air.service.masking import CohortMasking
from tff_air.service.refusals import log_failure
from tff_air.service.rounds import Assignment
from tff_air.service.settings import ProcessSettings
from tff_air.stack import federated

# An exact ratio of counts would give the counts away.
_SCORE_DIGITS = 4
# Vectors of any length are added up in blocks of this many entries, so one program serves all.
_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Outcome:
    """All that is left of a round's reports.

    Attributes:
      state: As JSON.
      model: As JSON, if there is one yet.
      score: The devices' mean score of the model that they were given.
      rules: How many the new model has, if it is made of rules.
      is_last: Whether the process is finished.
      counted: The devices that went into it.
      is_masked: Whether their reports were scaled by secret weights.
    """

    state: bytes
    model: bytes | None
    score: float | None
    rules: int | None
    is_last: bool
    counted: Collection[str]
    is_masked: bool


@dataclasses.dataclass(frozen=True)
class Work:
    """What there is to learn in a round.

    Attributes:
      brief: What the devices' learners are told, as JSON's types.
      size: Entries in their answer.
      dtype: Of those.
      All others: As for `Assignment`.
    """

    brief: Any
    size: int
    dtype: str
    stage: str
    rounds_left: int | None = None
    check: Callable[[np.ndarray], None] = lambda learned: None


_SCORING = Work(None, 0, "<f8", "scoring", 1)


class Engine(abc.ABC):
    """A service's server half. All that lasts is in the state, which is made of JSON's types.

    TFF's context stack belongs to a thread. Each engine has a runtime of its own, and installs it
    for the length of a call.
    """

    def __init__(self, settings: ProcessSettings, quorum: int) -> None:
        self.settings, self.quorum = settings, quorum
        self._context = runtime.ExecutionContext()
        self._masking = CohortMasking()

    @abc.abstractmethod
    def start(self) -> Any:
        """The first state."""

    @abc.abstractmethod
    def work(self, state: Any) -> Work | None:
        """`None` when there is nothing more to learn. One more round then scores the model."""

    @abc.abstractmethod
    def advance(self, state: Any, learned: np.ndarray) -> Any:
        """The next state, from a row for each device. It must leave `state` as it is."""

    @abc.abstractmethod
    def model(self, state: Any) -> Any:
        """As JSON's types, or `None` if there is none yet."""

    def count_rules(self, state: Any) -> int | None:
        return None

    def scored(self, state: Any, score: float) -> tuple[Any, float | None]:
        """The state, and the score to release, once its model has got this one."""
        return state, score

    def running(self) -> Any:
        return tff.framework.get_context_stack().install(self._context)

    def assign(self, state: Any) -> Assignment:
        work, limit = self.work(state) or _SCORING, self.settings.report_limit
        form = wire.ReportForm(1 + work.size, work.dtype, limit, self._max_score)
        return Assignment(
            work.brief, self.model(state), form, work.stage, work.rounds_left, work.check
        )

    def close_round(
        self,
        state: Any,
        reports: Mapping[str, np.ndarray],
        admit: Callable[[Collection[str]], Collection[str]],
        needs_masking: Callable[[Collection[str]], bool] = lambda names: False,
    ) -> Outcome | None:
        """The round's outcome, or `None` if no quorum of the reports gives a finite one.

        If all of them together give none, the 1, 2, 4, ... largest are left out in turn. Nothing
        of a failed try leaves this function, not even its error, which might quote a number.
        A cohort for which `needs_masking` is true is summed with secret weights.
        """
        by_size = sorted(reports, key=lambda name: np.abs(reports[name][1:]).max(initial=0))
        spare = len(by_size) - self.quorum
        for left_out in sorted({0, spare, *(2**n for n in range(spare.bit_length()))}):
            # By name, so that the order of arrival changes neither rounding nor who gets what gain.
            names = sorted(admit(by_size[: len(by_size) - left_out]))
            if len(names) < self.quorum:
                break
            try:
                with np.errstate(all="ignore"):
                    rows = np.array([reports[name] for name in names], np.float64)
                    return self._outcome(state, rows, names, needs_masking(names))
            except (ArithmeticError, ValueError, tf.errors.InvalidArgumentError) as error:
                log_failure(f"A sum of {len(names)} reports gave no model", error)
        return None

    def _outcome(self, state: Any, rows: np.ndarray, names: list[str], is_masked: bool) -> Outcome:
        score, is_last = None, self.work(state) is None
        if is_masked:
            rows = rows * self._masking.sample_weights(names)[:, None]
        if self.model(state) is not None:
            mean = self.add_up(rows[:, :1])[0] / len(rows)
            if is_masked:
                mean = min(mean * self._masking.sample_score_factor(names), self._max_score)
            else:
                self._masking.record_exact_scores(rows[:, 0])
            state, score = self.scored(state, float(f"{mean:.{_SCORE_DIGITS}g}"))
        if not is_last:
            state = self.advance(state, rows[:, 1:])
        model = self.assign(state).model
        text = None if model is None else wire.to_json(model)
        rule_count = self.count_rules(state)
        return Outcome(wire.to_json(state), text, score, rule_count, is_last, names, is_masked)

    @property
    def _max_score(self) -> float:
        return 1.0 if self.settings.metric == "accuracy" else self.settings.report_limit

    def add_up(self, rows: np.ndarray) -> np.ndarray:
        """The rows' exact sum."""
        padded = np.pad(rows, [(0, 0), (0, -rows.shape[1] % _BLOCK)])
        with self.running():
            process, state = self._exact_sum
            blocks = np.split(padded, padded.shape[1] // _BLOCK, axis=1)
            outputs = [process.next(state, np.ascontiguousarray(block)) for block in blocks]
        return np.concatenate([released(output) for output in outputs])[: rows.shape[1]]

    @functools.cached_property
    def _exact_sum(self) -> tuple[tff.templates.AggregationProcess, Any]:
        factory = aggregators.minimum_cohort_factory(self.quorum, tff.aggregators.SumFactory())
        process = factory.create(federated.TensorType(np.float64, [_BLOCK]))
        return process, process.initialize()


def released(output: tff.templates.MeasuredProcessOutput) -> np.ndarray:
    """The result of a process that has a minimum cohort."""
    if output.measurements["abandoned"]:
        raise ValueError("Too few devices were heard.")
    return np.asarray(output.result)
