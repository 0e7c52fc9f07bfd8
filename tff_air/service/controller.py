"""The controller of one process: it gathers devices, opens and closes rounds, and saves them.

All its methods run on the server's event loop, so they need no locks. The engine runs on a thread
that belongs to this process alone, and the disk is written from others.
"""

import asyncio
import concurrent.futures
import contextlib
import json
import time
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

from tff_air.service import wire
from tff_air.service.catalogue import SERVICES
from tff_air.service.database import Database, Saved
from tff_air.service.refusals import Refusal, log_failure
from tff_air.service.roster import Offer, Roster
from tff_air.service.rounds import LATE, Assignment, OpenRound
from tff_air.service.settings import Limits

if TYPE_CHECKING:
    from tff_air.service.engine import Engine, Outcome

_LONGEST_BACK_OFF_SECONDS = 30.0
_TRIES = 3


class Controller:
    """Runs a process from where it was saved.

    Attributes:
      phase: What a running process is doing: `loading`, `gathering`, `queued`, `collecting`,
        `aggregating` or `pausing`.
      stage: What its next round is for.
      total_rounds: How many it will have finished in the end, if that is known.
      failure: Why the process has failed, if it has. It runs again after a restart.
    """

    def __init__(
        self, saved: Saved, database: Database, limits: Limits, slots: asyncio.Semaphore
    ) -> None:
        self.saved, self.settings, self.roster = saved, saved.settings, Roster(saved.members)
        self.quorum = limits.quorum(saved.settings)
        self.finished_rounds = sum(record["status"] == "finished" for record in saved.rounds)
        self.phase = "loading"
        self.stage: str | None = None
        self.total_rounds: int | None = None
        self.failure: str | None = None
        self.round: OpenRound | None = None
        self._database, self._limits, self._slots = database, limits, slots
        self._arrival, self._news, self._saving = asyncio.Event(), asyncio.Event(), asyncio.Lock()
        self._thread = concurrent.futures.ThreadPoolExecutor(1, f"process-{saved.id}")
        self._task: asyncio.Task | None = None
        self._is_closing = False

    @property
    def status(self) -> str:
        return "failed" if self.failure else self.saved.status

    def start(self) -> None:
        if self.status == "running":
            self._task = asyncio.create_task(self._run())

    async def set_running(self, running: bool) -> None:
        """Stops the process, and forgets its open round. Or resumes it."""
        async with self._saving:
            if self.status == "finished":
                raise Refusal("conflict", "The process has finished.")
            status = "running" if running else "stopped"
            await asyncio.to_thread(self._database.set_status, self.saved.id, status)
            if status != self.status:
                await self._cancel()
                self.saved.status, self.failure = status, None
                self.start()
                self._announce()

    async def close(self) -> None:
        self._is_closing = True
        self._announce()
        async with self._saving:
            await self._cancel()
        await asyncio.to_thread(self._thread.shutdown)

    async def set_joined(self, name: str, joined: bool) -> None:
        if joined != (name in self.roster):
            await asyncio.to_thread(self._database.set_joined, self.saved.id, name, joined)
            self.roster.set_joined(name, joined)
        if self.round and not joined:
            self.round.withdraw(name)

    async def wait_for_task(self, name: str, offer: Offer) -> bytes:
        """The device's task, as soon as it has one, or none at the end of its wait."""
        self._arrival.set()
        until = time.monotonic() + offer.wait_seconds
        while self.status == "running" and name in self.roster:
            if self._is_closing:
                raise Refusal("stopping", "The server is stopping.")
            if self.round and name in self.round.awaited:
                if offer.can_learn and offer.after != self.round.ticket:
                    return self.round.hand_out()
                self.round.decline(name)
            if not await _wait(self._news, until - time.monotonic()):
                break
        return wire.to_json({"status": self.status, "task": None})

    def round_for(self, name: str, ticket: str) -> OpenRound:
        """The round that expects this device's report."""
        self.roster.note(name)
        if self.round is None or self.round.ticket != ticket:
            raise Refusal("late", LATE)
        self.round.check_expected(name)
        return self.round

    async def _run(self) -> None:
        try:
            self.phase, failures = "loading", 0
            engine, state = await self._compute(self._load)
            while self.status == "running":
                assignment = await self._compute(engine.assign, state)
                self.stage, left = assignment.stage, assignment.rounds_left
                self.total_rounds = left and self.finished_rounds + left
                outcome = await self._run_round(engine, state, assignment)
                state = json.loads(outcome.state) if outcome else state
                if self._is_stuck():
                    state = await self._compute(engine.start)
                failures = 0 if outcome else min(failures + 1, 10)
                back_off = min(0.05 * (2**failures - 1), _LONGEST_BACK_OFF_SECONDS)
                if self.status == "running":
                    self.phase = "pausing"
                    await asyncio.sleep(max(self.settings.pause_seconds, back_off))
        except Exception as error:
            self.failure = log_failure(f"Process {self.saved.id} failed", error)
        finally:
            self.round = None
            self._announce()

    def _is_stuck(self) -> bool:
        """Lies in the first rounds can lead to a state in which no honest report makes sense."""
        latest = [record["status"] for record in self.saved.rounds[-_TRIES:]]
        return self.saved.model is None and latest == ["not_finite"] * _TRIES

    def _load(self) -> tuple["Engine", Any]:
        try:
            engine = SERVICES[self.settings.service].engine().Engine(self.settings, self.quorum)
        except ImportError as error:
            raise Refusal("internal", str(error)) from error
        return engine, json.loads(self.saved.state) if self.saved.state else engine.start()

    async def _run_round(
        self, engine: "Engine", state: Any, assignment: Assignment
    ) -> "Outcome | None":
        room = self._limits.max_round_bytes // assignment.form.num_bytes
        if room < self.quorum:
            raise Refusal("oversized", "A quorum's reports do not fit into `max_round_bytes`.")
        count = min(max(self.settings.participants or room, self.quorum), room)
        while True:
            await self._gather()
            self.phase = "queued"
            async with self._slots:
                policy, attempt = self.settings.selection, len(self.saved.rounds) + 1
                selected = self.roster.select(self._candidates(), policy, count, attempt)
                if len(selected) >= self.quorum:
                    opened = OpenRound(self.finished_rounds + 1, assignment, selected)
                    return await self._collect(engine, state, opened)

    async def _gather(self) -> None:
        self.phase = "gathering"
        is_first = not self.finished_rounds
        needed = max(self.quorum, is_first * (self.settings.wait_for_devices or 0))
        has_waited = is_first
        while len(self._candidates()) < needed:
            self._arrival.clear()
            await self._arrival.wait()
            has_waited = True
        if has_waited:
            await asyncio.sleep(self.settings.gather_seconds)

    def _candidates(self) -> Collection[str]:
        return self._admit(self.roster.present())

    def _admit(self, names: Collection[str]) -> Collection[str]:
        is_strict = self.settings.guard_differences is True
        return self.roster.inseparable(names, self.quorum) if is_strict else names

    def _needs_masking(self, names: Collection[str]) -> bool:
        """Whether an exact sum of `names` would split a cell into a part below the quorum."""
        if self.settings.guard_differences != "auto":
            return False
        return len(self.roster.inseparable(names, self.quorum)) < len(names)

    async def _collect(self, engine: "Engine", state: Any, opened: OpenRound) -> "Outcome | None":
        self.round, self.phase = opened, "collecting"
        self._announce()
        await _wait(opened.is_complete, self.settings.deadline_seconds)
        self.round, self.phase, closed = None, "aggregating", time.monotonic()
        attempt, reported, outcome = len(self.saved.rounds) + 1, opened.reported, None
        self.roster.let_down(opened.awaited | opened.declined, attempt)
        reports = opened.take_reports()
        status = "no_quorum"
        if len(self._admit(reports)) >= self.quorum:
            outcome = await self._compute(
                engine.close_round, state, reports, self._admit, self._needs_masking
            )
            status = "finished" if outcome else "not_finite"
        reports.clear()
        record = {
            "attempt": attempt,
            "round": self.finished_rounds + 1,
            "status": status,
            "selected": len(opened.selected),
            "reported": reported,
            "counted": len(outcome.counted) if outcome else 0,
            "masked": bool(outcome and outcome.is_masked),
            "score": outcome and outcome.score,
            "rules": outcome and outcome.rules,
            "bytes_up": opened.bytes_up,
            "bytes_down": opened.bytes_down,
            "seconds": round(time.monotonic() - opened.opened, 4),
            "engine_seconds": round(time.monotonic() - closed, 4),
            "ended": round(time.time(), 3),
        }
        async with self._saving:
            await self._save(record, outcome)
        return outcome

    async def _save(self, record: dict[str, Any], outcome: "Outcome | None") -> None:
        """Nothing of a round is served before it is on disk, so no round is released twice."""
        result, cells, saved = None, [], self.saved
        if outcome:
            result = "finished" if outcome.is_last else "running", outcome.state, outcome.model
            splits_cells = bool(self.settings.guard_differences) and not outcome.is_masked
            cells = self.roster.split_cells(outcome.counted, splits_cells)
        await asyncio.to_thread(self._database.add_round, saved.id, record, result, cells)
        saved.rounds.append(record)
        self.roster.count_turn(cells)
        if result:
            saved.status, saved.state, saved.model = result
            self.finished_rounds += 1

    async def _compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._thread, function, *arguments)

    async def _cancel(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])
            # Its traceback holds the open round's reports.
            self._task = None

    def _announce(self) -> None:
        self._news.set()
        self._news = asyncio.Event()


async def _wait(event: asyncio.Event, seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
