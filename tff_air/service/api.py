"""The HTTP interface. A device's name comes from its token alone, so it cannot act as another."""

import asyncio
import contextlib
import dataclasses
import json
from collections.abc import Collection, Iterator
from importlib import resources
from pathlib import PurePath
from typing import Any

from fastapi import APIRouter, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError

from tff_air.service import fields, guards, wire
from tff_air.service.access import DEVICE, OPERATOR, VIEWER, new_token
from tff_air.service.catalogue import SERVICES
from tff_air.service.guards import answer
from tff_air.service.provider import Provider, notice, progress
from tff_air.service.refusals import Refusal
from tff_air.service.replay import Replay, describe_rules
from tff_air.service.roster import Offer
from tff_air.service.settings import ProcessSettings

_MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_MEDIA_TYPES[".svg"] = "image/svg+xml"
_MOST_RECORDS = 2000


@dataclasses.dataclass(frozen=True)
class _Named:
    name: str

    def __post_init__(self) -> None:
        fields.check_name("name", self.name)


@contextlib.contextmanager
def _validating() -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except ValueError as error:
        raise Refusal("invalid", str(error)) from None


async def _read(request: Request, kind: type) -> Any:
    with _validating():
        return fields.build(kind, await guards.read_json(request))


def build_app(provider: Provider, hosts: Collection[str], replay: Replay | None) -> FastAPI:
    # FastAPI's own pages load scripts from elsewhere, and its telemetry can export errors.
    silent: Any = dict.fromkeys(["tracing", "metrics", "logs", "auto_configure"], False)
    app = FastAPI(openapi_url=None, telemetry=silent)
    app.add_middleware(guards.Guard, hosts=hosts)
    refusals: dict[Any, Refusal] = {
        404: Refusal("not_found", "There is nothing at this path."),
        405: Refusal("wrong_method", "This path does not take that method."),
        RequestValidationError: Refusal("invalid", "The path or the query needs a whole number."),
    }
    for refused, refusal in refusals.items():
        app.add_exception_handler(refused, lambda *_, refusal=refusal: guards.refuse(refusal))
    for router in _for_devices(provider), _for_operator(provider), _for_viewers(provider, replay):
        app.include_router(router, prefix=wire.API)
    app.include_router(_dashboard())
    return app


def _for_devices(provider: Provider) -> APIRouter:
    router = APIRouter()

    def device(request: Request) -> str:
        return provider.access.identify(guards.bearer(request), DEVICE).name

    @router.post("/processes/{process}/check-in")
    async def check_in(request: Request, process: int) -> Response:
        name, controller = device(request), provider[process]
        offer = await _read(request, Offer)
        controller.roster.note(name, offer)

        async def watch() -> None:
            # After the body, all that can come is the news that the connection is lost.
            await request.receive()
            controller.roster.hang_up(name, offer)

        watching = asyncio.create_task(watch())
        try:
            return answer(await controller.wait_for_task(name, offer))
        finally:
            watching.cancel()

    @router.put("/processes/{process}/reports/{ticket}")
    async def report(request: Request, process: int, ticket: str) -> Response:
        name, controller = device(request), provider[process]
        limit = controller.round_for(name, ticket).form.num_bytes
        body = await guards.read_body(request, wire.REPORT_TYPE, limit)
        # The round may have closed while the body arrived.
        controller.round_for(name, ticket).accept(name, body)
        return answer({"accepted": True})

    @router.api_route("/processes/{process}/membership", methods=["PUT", "DELETE"])
    async def join_or_leave(request: Request, process: int) -> Response:
        name, controller = device(request), provider[process]
        await controller.set_joined(name, request.method == "PUT")
        return answer(notice(controller) | {"joined": name in controller.roster})

    @router.get("/discovery")
    async def discover(request: Request) -> Response:
        name = device(request)
        processes = [notice(p) | {"joined": name in p.roster} for p in provider.processes.values()]
        return answer({"device": name, "services": _catalogue(), "processes": processes})

    @router.get("/processes/{process}/model")
    async def model(request: Request, process: int) -> Response:
        holder = provider.access.identify(guards.bearer(request), DEVICE, OPERATOR)
        return answer(await provider.fetch_model(provider[process], holder.name or None))

    return router


def _for_operator(provider: Provider) -> APIRouter:
    router, access = APIRouter(), provider.access

    def check(request: Request) -> None:
        access.identify(guards.bearer(request), OPERATOR)

    @router.post("/processes")
    async def start(request: Request) -> Response:
        check(request)
        settings = await _read(request, ProcessSettings)
        with _validating():
            provider.limits.check(settings)
        return answer(progress(await provider.start(settings)), 201)

    @router.post("/processes/{process}/stop")
    async def stop(request: Request, process: int) -> Response:
        check(request)
        await provider[process].set_running(False)
        return answer(progress(provider[process]))

    @router.post("/processes/{process}/resume")
    async def resume(request: Request, process: int) -> Response:
        check(request)
        await provider.resume(provider[process])
        return answer(progress(provider[process]))

    @router.get("/devices")
    async def devices(request: Request) -> Response:
        check(request)
        return answer({"devices": access.devices})

    @router.post("/devices")
    async def enrol(request: Request) -> Response:
        check(request)
        name, token = (await _read(request, _Named)).name, new_token(DEVICE)
        await asyncio.to_thread(access.enrol, name, token)
        return answer({"name": name, "token": token}, 201)

    @router.post("/revocations")
    async def revoke(request: Request) -> Response:
        check(request)
        await provider.revoke((await _read(request, _Named)).name)
        return answer({"revoked": True})

    @router.post("/links")
    async def link(request: Request) -> Response:
        check(request)
        return answer({"token": await asyncio.to_thread(access.new_link)}, 201)

    @router.post("/sessions")
    async def sign_in(request: Request) -> Response:
        return answer(
            {"token": await asyncio.to_thread(access.sign_in, guards.bearer(request))}, 201
        )

    return router


def _for_viewers(provider: Provider, replay: Replay | None) -> APIRouter:
    router = APIRouter()

    def check(request: Request) -> None:
        provider.access.identify(guards.bearer(request), OPERATOR, VIEWER)

    async def rule_model(process: int) -> Any:
        if provider[process].settings.service != "rules":
            raise Refusal("not_found", "That process does not learn rules.")
        return json.loads(await provider.fetch_model(provider[process]))

    @router.delete("/sessions")
    async def sign_out(request: Request) -> Response:
        await asyncio.to_thread(provider.access.sign_out, guards.bearer(request))
        return answer({"signed_out": True})

    @router.get("/overview")
    async def overview(request: Request) -> Response:
        check(request)
        processes = [
            progress(each) | {"can_replay": bool(replay and replay.suits(each.settings))}
            for each in provider.processes.values()
        ]
        return answer(
            {
                "services": _catalogue(),
                "processes": processes,
                "limits": dataclasses.asdict(provider.limits),
                "devices": len(provider.access.devices),
                "replay": replay and replay.describe(),
            }
        )

    @router.get("/processes/{process}/rounds")
    async def rounds(request: Request, process: int, after: int = 0) -> Response:
        check(request)
        first = max(after, 0)
        return answer({"rounds": provider[process].saved.rounds[first : first + _MOST_RECORDS]})

    @router.get("/processes/{process}/rules")
    async def rules(request: Request, process: int) -> Response:
        check(request)
        return answer(await asyncio.to_thread(describe_rules, await rule_model(process)))

    @router.get("/processes/{process}/replay")
    async def frames(request: Request, process: int, start: int = 0) -> Response:
        check(request)
        if not (replay and replay.suits(provider[process].settings)):
            raise Refusal("not_found", "The server has no trace with this process's columns.")
        return answer(await asyncio.to_thread(replay.frames, await rule_model(process), start))

    return router


def _catalogue() -> list[dict[str, Any]]:
    return [service.describe() for service in SERVICES.values()]


def _dashboard() -> APIRouter:
    router = APIRouter()
    folder = resources.files(__package__) / "static"
    contents = {each.name: each.read_bytes() for each in folder.iterdir()}

    @router.get("/")
    @router.get("/{name}")
    async def static(request: Request) -> Response:
        name = request.path_params.get("name", "index.html")
        if name not in contents:
            raise Refusal("not_found", "There is nothing at this path.")
        return Response(contents[name], media_type=_MEDIA_TYPES[PurePath(name).suffix])

    return router
