"""The controller's read-only HTTP side: pages, the same as JSON, /metrics and /healthz."""

import asyncio
import json
import re
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from arcfleet_controller.reports.data import as_json
from arcfleet_controller.reports.endings import KIND_OF_ENDING
from arcfleet_controller.view import RESULT_FILTERS, FleetView, Listing, ResultsQuery
from arcfleet_controller.web import feed, pages
from arcfleet_controller.web.exposition import Exposition
from arcfleet_controller.web.shared_work import SharedWork
from arcfleet_proto.errors import ArcfleetError, BadInput, NotFound
from arcfleet_proto.states import OPEN_STATES

_VIEW = web.AppKey("view", FleetView)
_EXPOSITION = web.AppKey("exposition", Exposition)
_WRITER = web.AppKey("writer", ThreadPoolExecutor)
_RECENT_JOBS = 10
_LISTED_JOBS = 50
_LISTED_JOBS_IN_JSON = 200
_LISTED_TRIALS = 100
_LONGEST_FILTER = 200
_SEARCHED_JOBS = 1_000
_RESULT_ROWS = 50
_RESULT_ROWS_IN_JSON = 5_000
_HEADERS = {
    "Content-Security-Policy": pages.POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}

_Data = dict[str, object]


def make_app(view: FleetView) -> web.Application:
    app = web.Application(middlewares=[_errors])
    app[_VIEW] = view
    app[_EXPOSITION] = Exposition(view)
    app[_WRITER] = ThreadPoolExecutor(1, "pages")
    for path, template, load in (
        ("/", "fleet.html", _fleet),
        ("/rigs/{name:.+}", "rig.html", _rig),
        ("/jobs", "jobs.html", _jobs),
        ("/jobs/{id}", "job.html", _job),
        ("/results", "results.html", _results),
        ("/tracks", "tracks.html", _tracks),
    ):
        for prefix in ("", "/api"):
            app.router.add_get(prefix + path, _handler(template, load))
    for prefix in ("", "/api"):
        app.router.add_get(prefix + "/jobs/{id}/report.{extension}", _report)
        app.router.add_get(prefix + "/latest", _latest)
    app.router.add_get("/tracks/{name}", _handler("track.html", _track))
    app.router.add_get("/api/tracks/{name}", _track_as_json)
    for path in ("/tracks.atom", "/tracks/{name}/feed.atom"):
        app.router.add_get(path, _feed)
    app.router.add_get("/metrics", _metrics)
    app.router.add_get("/healthz", _healthz)
    app.on_response_prepare.append(_add_headers)
    return app


async def _add_headers(request: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)


def _wants_json(request: web.Request) -> bool:
    return request.path.startswith("/api/")


async def _write(request: web.Request, template: str, data: Mapping[str, object]) -> str:
    """Runs in one thread of its own, since the loop carries the rigs' heartbeats."""
    loop, thread = asyncio.get_running_loop(), request.app[_WRITER]
    if _wants_json(request):
        return await loop.run_in_executor(thread, as_json, data)
    return await loop.run_in_executor(thread, pages.render, template, data, request.query)


def _respond(request: web.Request, text: str, status: int = 200) -> web.Response:
    kind = "application/json" if _wants_json(request) else "text/html"
    return web.Response(text=text, content_type=kind, status=status)


def _handler(template: str, load: Callable[[web.Request], Awaitable[_Data]]) -> Handler:
    under_way: SharedWork[str] = SharedWork()

    async def make(request: web.Request) -> str:
        return await _write(request, template, await load(request))

    async def handle(request: web.Request) -> web.Response:
        return _respond(request, await under_way.get(request.raw_path, lambda: make(request)))

    return handle


@web.middleware
async def _errors(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        status, message = 404, f"there is no page at {request.path}"
    except BadInput as error:
        status, message = 404 if isinstance(error, NotFound) else 400, str(error)
    except ArcfleetError as error:
        status, message = 503, str(error)
    return _respond(request, await _write(request, "error.html", {"error": message}), status)


async def _fleet(request: web.Request) -> _Data:
    view = request.app[_VIEW]
    jobs = await view.find_jobs(Listing(most=_RECENT_JOBS))
    return {"health": view.health(), "rigs": view.rigs(), "jobs": jobs}


def _listing(request: web.Request, size: int) -> Listing:
    """Asks for one item more than a page holds, to learn whether another page follows."""
    skip = (pages.number(request.query) - 1) * size
    return Listing(request.query.get("q", "").strip()[:_LONGEST_FILTER], skip, size + 1)


async def _rig(request: web.Request) -> _Data:
    view, name = request.app[_VIEW], request.match_info["name"]
    rig = await view.rig(name)
    history = await view.history(name, _listing(request, _LISTED_TRIALS))
    return {"rig": rig, "history": history[:_LISTED_TRIALS], "more": len(history) > _LISTED_TRIALS}


async def _jobs(request: web.Request) -> _Data:
    size = _LISTED_JOBS_IN_JSON if _wants_json(request) else _LISTED_JOBS
    listing = _listing(request, size)
    jobs = await request.app[_VIEW].find_jobs(listing)
    ended = [job.id for job in jobs if job.state not in OPEN_STATES]
    shown = set(ended[:size])
    # The first page has every open job, however old.
    jobs = [
        job for job in jobs if job.id in shown or (job.state in OPEN_STATES and not listing.skip)
    ]
    return {"jobs": jobs, "more": len(ended) > size}


async def _job(request: web.Request) -> _Data:
    view = request.app[_VIEW]
    job = await view.job(request.match_info["id"])
    data: _Data = {"job": job, "logs": await view.logs(job.id)}
    if _wants_json(request):
        return data | {"report": json.loads(await view.document(job.id, "json"))}
    # The page asks again every two seconds, but its report changes only when a trial ends.
    edition = f"{job.state}-{job.trials_done}-{sum(job.outcomes.values())}"
    if request.query.get("have") == edition:
        return data | {"edition": edition, "report": None}
    try:
        return data | {"edition": edition, "report": await view.document(job.id, "page")}
    except ArcfleetError as error:
        return data | {"edition": "", "report": "", "error": str(error)}


async def _results(request: web.Request) -> _Data:
    wanted = {name: request.query.get(name, "") for name in (*RESULT_FILTERS, "metric")}
    rows = _RESULT_ROWS_IN_JSON if _wants_json(request) else _RESULT_ROWS
    return vars(await request.app[_VIEW].results(ResultsQuery(**wanted, rows_in_table=rows)))


async def _tracks(request: web.Request) -> _Data:
    view = request.app[_VIEW].tracks
    await view.refresh()
    return {
        "tracks": [summary.status for summary in view.summaries.values()],
        "simulated": [name for name, summary in view.summaries.items() if summary.simulated],
        "targets": view.targets,
    }


async def _track(request: web.Request) -> _Data:
    view, name = request.app[_VIEW].tracks, request.match_info["name"]
    summary, whole = await view.summary(name), request.query.get("runs") == "all"
    history = None
    if request.query.get("have") != summary.edition:
        history = await view.document(name, "whole" if whole else "recent")
    targets = [target for target in view.targets if target.name in summary.status.notify]
    return {"summary": summary, "targets": targets, "whole": whole, "history": history}


async def _track_as_json(request: web.Request) -> web.Response:
    view, name = request.app[_VIEW].tracks, request.match_info["name"]
    return _respond(request, await view.document(name, "json"))


async def _feed(request: web.Request) -> web.Response:
    view = request.app[_VIEW].tracks
    if name := request.match_info.get("name"):
        summaries, title, page = [await view.summary(name)], name, f"/tracks/{name}"
    else:
        await view.refresh()
        summaries, title, page = list(view.summaries.values()), "tracks", "/tracks"
    terms = summaries, f"arcfleet: {title}", request.path, page
    text = await asyncio.get_running_loop().run_in_executor(request.app[_WRITER], feed.atom, *terms)
    return web.Response(text=text, content_type="application/atom+xml")


async def _latest(request: web.Request) -> web.Response:
    """For links that know only a job's name, as Grafana's do."""
    name = request.query.get("name", "")
    for job in await request.app[_VIEW].jobs(_SEARCHED_JOBS):
        if job.name == name:
            raise web.HTTPFound(f"{request.path.removesuffix('/latest')}/jobs/{job.id}")
    raise NotFound(f"no recent job is named {name!r}")


async def _report(request: web.Request) -> web.Response:
    ending = f".{request.match_info['extension']}"
    if ending not in KIND_OF_ENDING:
        raise NotFound(f"a report's name ends in one of {', '.join(KIND_OF_ENDING)}")
    format, kind = KIND_OF_ENDING[ending]
    view, job_id = request.app[_VIEW], request.match_info["id"]
    text = await view.document(job_id, format)
    words = re.findall(r"\w+", await view.job_name(job_id), re.ASCII)
    name = f"{'-'.join(words)[:80] or 'job'}-{job_id}{ending}"
    headers = {"Content-Disposition": f'inline; filename="{name}"'}
    return web.Response(text=text, content_type=kind, headers=headers)


async def _metrics(request: web.Request) -> web.Response:
    headers = {"Content-Type": CONTENT_TYPE_PLAIN_0_0_4}
    return web.Response(body=await request.app[_EXPOSITION].text(), headers=headers)


async def _healthz(request: web.Request) -> web.Response:
    trouble = request.app[_VIEW].health().trouble
    return web.Response(text=f"{trouble or 'ok'}\n", status=503 if trouble else 200)
