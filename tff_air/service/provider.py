"""The service provider: the catalogue, the running processes, and what may be shown of them."""

import asyncio
import dataclasses
from typing import Any

from tff_air.service.access import Access
from tff_air.service.controller import Controller
from tff_air.service.database import Database, Saved
from tff_air.service.refusals import Refusal
from tff_air.service.settings import Limits, ProcessSettings


class Provider:
    """It lives on the server's event loop."""

    def __init__(self, database: Database, access: Access, limits: Limits) -> None:
        self.access, self.limits, self._database = access, limits, database
        self._slots, self._changing = asyncio.Semaphore(limits.max_open_rounds), asyncio.Lock()
        self.processes: dict[int, Controller] = {}
        for saved in database.processes():
            self._control(saved)

    def _control(self, saved: Saved) -> Controller:
        controller = Controller(saved, self._database, self.limits, self._slots)
        self.processes[saved.id] = controller
        controller.start()
        return controller

    def __getitem__(self, process: int) -> Controller:
        if process not in self.processes:
            raise Refusal("not_found", "There is no such process.")
        return self.processes[process]

    async def start(self, settings: ProcessSettings) -> Controller:
        """Starts a process. Asking again for the same one gives the one that is there."""
        async with self._changing:
            for controller in self.processes.values():
                if _matches_stored_settings(settings, controller.settings):
                    return controller
                if controller.settings.name == settings.name:
                    message = f"The process {settings.name!r} exists, with other settings."
                    raise Refusal("conflict", message)
            self._check_room()
            return self._control(await asyncio.to_thread(self._database.add_process, settings))

    async def resume(self, controller: Controller) -> None:
        async with self._changing:
            if controller.status in ("stopped", "failed"):
                self._check_room()
            await controller.set_running(True)

    def _check_room(self) -> None:
        most = self.limits.max_processes
        if sum(each.status == "running" for each in self.processes.values()) >= most:
            raise Refusal("too_many", f"At most {most} processes run at once. Stop one first.")

    async def revoke(self, name: str) -> None:
        await asyncio.to_thread(self.access.revoke, name)
        for controller in list(self.processes.values()):
            await controller.set_joined(name, False)

    async def fetch_model(self, controller: Controller, device: str | None = None) -> bytes:
        if device is not None:
            controller.roster[device]
        if (model := controller.saved.model) is None:
            raise Refusal("no_model", "The process has no model yet.")
        if device is not None:
            controller.saved.model_bytes += len(model)
            count = self._database.count_model_bytes
            await asyncio.to_thread(count, controller.saved.id, len(model))
        return model

    async def close(self) -> None:
        await asyncio.gather(*(controller.close() for controller in self.processes.values()))


def _matches_stored_settings(requested: ProcessSettings, stored: ProcessSettings) -> bool:
    """The default `guard_differences` accepts any stored value, which stays in force."""
    if requested.guard_differences == "auto":
        stored = dataclasses.replace(stored, guard_differences="auto")
    return requested == stored


def notice(controller: Controller) -> dict[str, Any]:
    """What any device may know of a process. The seed is left out, since it fixes the noise."""
    settings = dataclasses.asdict(controller.settings)
    settings["options"].pop("seed", None)
    # A device needs no guard setting, and one with an earlier tff_air accepts only a boolean.
    if settings["guard_differences"] == "auto":
        del settings["guard_differences"]
    return {
        "id": controller.saved.id,
        "name": controller.settings.name,
        "service": controller.settings.service,
        "status": controller.status,
        "quorum": controller.quorum,
        "finished_rounds": controller.finished_rounds,
        "has_model": controller.saved.model is not None,
        "settings": settings,
    }


def progress(controller: Controller) -> dict[str, Any]:
    """What the operator is shown. It names no device."""
    records, opened = controller.saved.rounds, controller.round
    is_running = controller.status == "running"
    is_finished = controller.status == "finished"

    def latest(name: str) -> Any:
        return next((each[name] for each in reversed(records) if each[name] is not None), None)

    def total(name: str) -> float:
        return sum(each[name] for each in records)

    return notice(controller) | {
        "phase": controller.phase if is_running else None,
        "failure": controller.failure,
        "stage": controller.stage if is_running else None,
        "total_rounds": controller.finished_rounds if is_finished else controller.total_rounds,
        "abandoned_rounds": len(records) - controller.finished_rounds,
        "joined": len(controller.roster),
        "present": len(controller.roster.present()) if is_running else 0,
        "open_round": opened and {"selected": len(opened.selected), "reported": opened.reported},
        "metric": controller.settings.metric,
        "score": latest("score"),
        "rules": latest("rules"),
        "bytes_up": total("bytes_up"),
        "bytes_down": total("bytes_down") + controller.saved.model_bytes,
        "seconds": round(total("seconds"), 4),
        "engine_seconds": round(total("engine_seconds"), 4),
    }
