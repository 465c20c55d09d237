"""A stand-in for the controller, whose fleet a test can change. Its numbers are simulated."""

import asyncio
import time
from contextlib import contextmanager
from dataclasses import replace
from threading import Thread
from types import SimpleNamespace

from aiohttp import web

from arcfleet_controller.reports.data import as_json
from arcfleet_controller.reports.html import report_html
from arcfleet_controller.view import (
    RESULT_FILTERS,
    Health,
    KindRows,
    LatestResults,
    PastTrial,
    ResultRow,
    ResultsPage,
    ResultTable,
)
from arcfleet_controller.web.app import make_app
from arcfleet_proto.errors import NotFound
from arcfleet_proto.v1.agent_pb2 import Progress
from arcfleet_proto.v1.control_pb2 import Activity, JobStatus, LogText, Placement, RigStatus
from arcfleet_proto.v1.rig_pb2 import Card, CardSample, RigInfo, Sample
from tests.reports.samples import GIB, METRIC, sample_report, sample_trials

CARD = "0000:03:00.0"


def busy_rig(name, taint=""):
    card = Card(address=CARD, name=f"{taint}B70", product=f"{taint}Arc Pro B70", vram=32 * GIB)
    readings = CardSample(
        address=CARD, vram=21 * GIB, pinned_ram=GIB, use=0.9, clock=2.8e9, temperature=71, power=180
    )
    return RigStatus(
        name=name,
        state="busy",
        last_seen=time.time(),
        info=RigInfo(cpu=f"{taint}Ryzen", cpus=8, ram=64 * GIB, gpus=[card], simulated=True),
        activity=Activity(
            job_id="j1",
            job_name=f"{taint}mtp-or-not",
            variant=f"{taint}mtp",
            progress=Progress(phase=f"{taint}serve@1", detail=taint, done=1, total=3),
        ),
        sample=Sample(
            mem_available=40 * GIB, swap_used=0, rss=GIB, decode_tps=73.7, cards=[readings]
        ),
    )


def result_row(taint="", **changes):
    row = ResultRow(
        "j1", f"{taint}mtp-or-not", 1.8e9, f"{taint}rig-0", f"{taint}B70", f"{taint}mtp",
        f"{taint}model", f"{taint}llama.cpp", f"{taint}--ngl 99", "alike", METRIC, 54.8,
        f"{taint}plain", 1.37, 1.34, 1.4, "better", "passed", True, kind=f"{taint}B70",
    )  # fmt: skip
    return replace(row, **changes)


class FakeView:
    def __init__(self, taint=""):
        self.taint = taint
        self.tracks = SimpleNamespace(summaries={}, targets=[])
        self.fleet = [busy_rig(f"{taint}rig-0", taint), RigStatus(name="gone", state="offline")]
        self.state = Health(jobs={"running": 1}, outcomes={"ok": 3}, scheduler_up=True)
        self.rows = [result_row(taint)]
        self.report = sample_report(taint=taint)
        self.log = f"{taint}model loaded\n"
        self.documents, self.older = [], []
        self.status = JobStatus(
            id="j1",
            name=f"{taint}mtp-or-not",
            description=f"{taint}Does MTP help?",
            state="running",
            submitter=f"{taint}owner",
            submitted_at=time.time(),
            trials_done=3,
            trials_left=9,
            outcomes={"ok": 3},
            rigs=[Placement(rig=f"{taint}rig-0", reason=taint, activity=self.fleet[0].activity)],
        )

    def rigs(self):
        return self.fleet

    def health(self):
        return self.state

    def latest_results(self):
        return LatestResults(self.rows)

    async def jobs(self, limit):
        return [self.status, *self.older]

    async def find_jobs(self, listing):
        return [self.status, *self.older]

    async def job_name(self, job_id):
        return (await self.job(job_id)).name

    async def rig(self, name):
        for rig in self.fleet:
            if rig.name == name:
                return rig
        raise NotFound(f"there is no rig named {name!r}")

    async def job(self, job_id):
        if job_id != self.status.id:
            raise NotFound(f"there is no job {job_id}")
        return self.status

    async def document(self, job_id, format):
        await self.job(job_id)
        self.documents.append(format)
        if format not in ("html", "page"):
            return as_json(self.report)
        trials = sample_trials(self.report, self.taint)
        return report_html(self.report, trials, 0.02, whole=format == "html")

    async def logs(self, job_id):
        return [LogText(trial_id="t1", rig=f"{self.taint}rig-0", variant="mtp", text=self.log)]

    async def history(self, rig, listing):
        return [PastTrial("t1", "j1", self.status.name, "mtp", "hung", self.taint, time.time())]

    async def results(self, query):
        rows = [row for row in self.rows if query.hardware in ("", row.hardware)]
        filters = {name: sorted({getattr(row, name) for row in rows}) for name in RESULT_FILTERS}
        folded = [row for row in rows if row.folded]
        kinds = [KindRows(row, folded * (row.rigs > 1)) for row in rows if not row.folded]
        return ResultsPage(
            filters, [ResultTable(rows[0].model, METRIC, True, rows, 0, kinds, 0)], 0
        )


@contextmanager
def served(view):
    """The address of the real application over `view`, on loopback."""
    loop = asyncio.new_event_loop()
    thread = Thread(target=loop.run_forever)
    thread.start()

    def run(step):
        asyncio.run_coroutine_threadsafe(step, loop).result()

    runner = web.AppRunner(make_app(view), shutdown_timeout=1)
    try:
        run(runner.setup())
        run(web.TCPSite(runner, "127.0.0.1", 0).start())
        yield f"http://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        run(runner.cleanup())
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
