"""The training loop: rounds, evaluations, reports and checkpoints."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tff_air import files
from tff_air.radio import checks
from tff_air.simulation import reports
from tff_air.simulation.checkpoints import Checkpoint
from tff_air.simulation.evaluation import Evaluator
from tff_air.simulation.history import History, Row
from tff_air.simulation.private_runs import Ledger
from tff_air.simulation.results import METRICS, ResultsFolder
from tff_air.simulation.rounds import Rounds, sample_step

MAX_ROUNDS = 1_000_000
_CHECKPOINT = "checkpoint.npz"
# Far above the rounding that differs between machines.
_STEP_TOLERANCE = 0.01


@dataclasses.dataclass(frozen=True)
class Schedule:
    """How long a run is. The last round is always evaluated and checkpointed."""

    total_rounds: int
    rounds_per_eval: int
    rounds_per_checkpoint: int

    def __post_init__(self) -> None:
        checks.check_count("total_rounds", self.total_rounds, maximum=MAX_ROUNDS)
        checks.check_count("rounds_per_eval", self.rounds_per_eval)
        checks.check_count("rounds_per_checkpoint", self.rounds_per_checkpoint)

    def is_due(self, round_number: int, period: int) -> bool:
        return round_number % period == 0 or round_number == self.total_rounds


def find_checkpoint(
    folder: ResultsFolder, schedule: Schedule, secret_digest: str = ""
) -> Checkpoint | None:
    if not (folder.path / _CHECKPOINT).exists():
        return None
    checkpoint = Checkpoint.load(folder.path / _CHECKPOINT)
    if checkpoint.round_number > schedule.total_rounds:
        raise folder.refusal(
            f"already holds {checkpoint.round_number} rounds, more than `total_rounds`"
        )
    if checkpoint.secret_digest not in ("", secret_digest):
        raise folder.refusal("holds a private run whose components' code or inputs have changed")
    return checkpoint


class Loop:
    """Takes a process from its initial state, or from a checkpoint, to the last round.

    Making a loop runs round 1. That compiles the process, shows which metrics there are, and
    tells whether a checkpoint came from the same code. Nothing is written until `run`.

    Attributes:
      history: The metrics so far.
      state: The process's state after the rounds that are done.
      untrained: The scores of the initial weights.
    """

    def __init__(
        self,
        rounds: Rounds,
        initial_state: Any,
        evaluate: Evaluator,
        schedule: Schedule,
        folder: ResultsFolder | None,
        checkpoint: Checkpoint | None,
        ledger: Ledger | None = None,
        *,
        secret_digest: str = "",
        is_repeatable: bool = True,
    ) -> None:
        self._ledger, self._secret_digest = ledger, secret_digest
        self._is_repeatable = is_repeatable
        # A round's time would tell the size of its cohort.
        self._tells_time = not (ledger and ledger.is_secret)
        self._rounds, self._evaluate = rounds, evaluate
        self._schedule, self._folder = schedule, folder
        self.history = History(schedule.total_rounds)
        self.untrained = evaluate(initial_state.global_model_weights)
        self._done, self.state = 0, initial_state
        self._advance()
        self._first_step = sample_step(initial_state, self.state)
        self._saved = 0
        if folder and checkpoint:
            self._resume(folder, checkpoint)

    def _resume(self, folder: ResultsFolder, checkpoint: Checkpoint) -> None:
        # Fingerprints know an installed package's code by name only, so compare what it does.
        old, new = checkpoint.first_step, self._first_step
        if old.shape != new.shape or (
            self._is_repeatable and np.abs(old - new).sum() > _STEP_TOLERANCE * np.abs(old).sum()
        ):
            raise folder.refusal("holds a run whose first round differs: the code has changed")
        self._saved = self._done = checkpoint.round_number
        try:
            self.state = checkpoint.state_like(self.state)
        except ValueError as error:
            raise ValueError(f"{folder.path / _CHECKPOINT}: {error}") from error
        self.history.restore(checkpoint.history)
        # Whether this round is the last one, and so is evaluated, may have changed.
        self.history.put(self._done, self._scores(self._done, self.state))

    def _scores(self, round_number: int, state: Any) -> Mapping[str, Any]:
        if self._schedule.is_due(round_number, self._schedule.rounds_per_eval):
            return self._evaluate(state.global_model_weights)
        return dict.fromkeys(self.untrained)

    def _advance(self) -> None:
        number = self._done + 1
        state, metrics = self._rounds.run(self.state, number)
        first = {"round": number, "train_loss": None, **self._scores(number, state)}
        self.history.put(number, first | metrics)
        self._done, self.state = number, state

    def run(self, listeners: Sequence[reports.Report], *, progress: bool) -> None:
        """Runs the remaining rounds, and gives each new row to the listeners."""
        reported = self._saved
        seconds = []
        if self._ledger:
            # Before anything is told, so that a killed run cannot draw new noise for round 1.
            self._save()
        with contextlib.ExitStack() as stack:
            outlets = [stack.enter_context(r) for r in self._reports(reported, progress)]
            try:
                for number in range(reported + 1, self._schedule.total_rounds + 1):
                    start = time.perf_counter()
                    if number > self._done:
                        self._advance()
                    row = self.history.row(number)
                    for report in (*outlets, *listeners):
                        report(row)
                    if self._schedule.is_due(number, self._schedule.rounds_per_checkpoint):
                        self._save()
                    if number > 1:
                        seconds.append(time.perf_counter() - start)
            except KeyboardInterrupt:
                self._save()
                raise
        if self._folder and seconds and self._tells_time:
            timing = {
                "rounds": len(seconds),
                "mean_round_seconds": float(np.mean(seconds)),
                "median_round_seconds": float(np.median(seconds)),
            }
            files.write_json(self._folder.path / "timing.json", timing)

    def _reports(self, reported: int, progress: bool) -> Iterator[Any]:
        def earlier() -> Iterator[Row]:
            return map(self.history.row, range(1, reported + 1))

        if self._folder:
            path = self._folder.path
            yield reports.csv_report(path / METRICS, self.history.columns, earlier())
            yield reports.tensorboard_report(path / "tensorboard", earlier(), self._tells_time)
        if progress:
            yield reports.progress_report(self._schedule.total_rounds, earlier(), self._tells_time)

    def _save(self) -> None:
        if self._folder and self._done > self._saved:
            state, history = tf.nest.flatten(self.state), self.history.to_arrays(self._done)
            ledger = self._ledger.to_arrays() if self._ledger else {}
            checkpoint = Checkpoint(
                self._done, state, history, self._first_step, ledger, self._secret_digest
            )
            checkpoint.save(self._folder.path / _CHECKPOINT)
            self._saved = self._done
