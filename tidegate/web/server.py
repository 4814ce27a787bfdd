"""The page's routes. It has no login, so it must not answer another site that a browser has been sent to."""

import socket
from collections.abc import Awaitable, Callable
from ipaddress import ip_address
from pathlib import Path

import orjson
from aiohttp import web
from aiohttp.typedefs import Handler

from admission.cluster.errors import ClusterError
from admission.model.keys import Json
from tidegate.reports.history.hours import GROUPINGS
from tidegate.spreadsheet import to_csv
from tidegate.web import views
from tidegate.web.source import DEFAULT_PERIOD, Source

STATIC = Path(__file__).parent / "static"
_JOB = "/jobs/{namespace}/{kind}/{name}"
_PAGES = ("/", "/nodes", "/queues", "/jobs", _JOB, "/usage")
_VIEWS = {"overview": views.overview, "nodes": views.nodes, "queues": views.queues, "jobs": views.jobs}
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def authority(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def _own_names(request: web.Request, listen: tuple[str, int]) -> set[str]:
    reached = (request.get_extra_info("sockname") or listen)[0].removeprefix("::ffff:")
    hosts = [listen[0], reached, *(("localhost", "127.0.0.1", "::1") if is_loopback(reached) else ())]
    hosts += [] if is_loopback(listen[0]) else [socket.gethostname()]
    names = {authority(each.lower(), listen[1]) for each in hosts}
    return names | {each.removesuffix(":80") for each in names}


def _file(path: Path) -> Handler:
    body = path.read_bytes()

    async def send(_request: web.Request) -> web.Response:
        return web.Response(body=body, content_type=_TYPES[path.suffix], charset="utf-8")

    return send


def application(source: Source, listen: tuple[str, int]) -> web.Application:
    @web.middleware
    async def only_its_own_host(request: web.Request, handler: Handler) -> web.StreamResponse:
        if request.headers.get("Host", "").lower() not in _own_names(request, listen):
            fix = "open that address; through a tunnel, forward the same port"
            raise web.HTTPForbidden(text=f"This server answers only to {authority(*listen)}: {fix}.\n")
        return await handler(request)

    async def add_headers(_request: web.Request, response: web.StreamResponse) -> None:
        response.headers.update(_HEADERS)

    def answering(work: Callable[[web.Request], Awaitable[Json | None]]) -> Handler:
        async def answer(request: web.Request) -> web.Response:
            document = {"data": await work(request), "status": source.status()}
            return web.Response(body=orjson.dumps(document), content_type="application/json")

        return answer

    async def view(request: web.Request) -> Json | None:
        return source.view(_VIEWS[request.match_info["view"]], request.query)

    async def csv(request: web.Request) -> web.Response:
        if (by := request.query.get("by", "queue")) not in GROUPINGS:
            raise web.HTTPBadRequest(text=f"by must be one of {', '.join(GROUPINGS)}\n")
        try:
            [table], _ = await source.hours(request.query.get("since") or DEFAULT_PERIOD, by)
        except ValueError as error:
            raise web.HTTPBadRequest(text=f"{error}\n") from error
        except ClusterError as error:
            raise web.HTTPServiceUnavailable(text=f"{error}\n") from error
        download = {"Content-Disposition": f'attachment; filename="tidegate-usage-by-{by}.csv"'}
        return web.Response(text=to_csv(table), content_type="text/csv", headers=download)

    app = web.Application(
        middlewares=[only_its_own_host, web.normalize_path_middleware(append_slash=False, remove_slash=True)]
    )
    app.on_response_prepare.append(add_headers)
    for page in _PAGES:
        app.router.add_get(page, _file(STATIC / "index.html"))
    for path in STATIC.iterdir():
        if path.suffix in _TYPES:
            app.router.add_get(f"/static/{path.name}", _file(path))
    app.router.add_get(f"/api/{{view:{'|'.join(_VIEWS)}}}", answering(view))
    app.router.add_get(f"/api{_JOB}", answering(lambda request: source.job(**request.match_info)))
    app.router.add_get("/api/usage", answering(lambda request: source.usage(request.query)))
    app.router.add_get("/usage.csv", csv)
    return app
