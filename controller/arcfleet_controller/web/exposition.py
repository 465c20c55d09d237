"""The whole fleet at one /metrics address, since rigs behind NAT cannot be scraped."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, Metric, SummaryMetricFamily
from prometheus_client.registry import Collector

from arcfleet_controller.track_view import TrackSummary
from arcfleet_controller.view import FleetView, Health, LatestResults, ResultRow
from arcfleet_controller.web.gauges import UNIT_NAMES, Gauges, Labels, RigGauges, labels, marked
from arcfleet_controller.web.shared_work import SharedWork
from arcfleet_controller.web.track_gauges import add_targets, tracks_text
from arcfleet_proto import metrics
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.states import OPEN_STATES


class Exposition(Collector):
    def __init__(self, view: FleetView) -> None:
        self._view = view
        self._rigs = RigGauges()
        self._scrapes: SharedWork[bytes] = SharedWork()
        self._latest: LatestResults | None = None
        self._results_text = b""
        self._tracks: list[TrackSummary] = []
        self._tracks_text = tracks_text([])
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)

    async def text(self) -> bytes:
        """Runs on the loop. In a thread it would take turns with every rig's stream, and crawl."""
        return await self._scrapes.get(None, self._text)

    async def _text(self) -> bytes:
        of_rigs = await self._rigs.text(self._view.rigs())
        gauges = Gauges()
        _queue(gauges, self._view.health())
        if (latest := self._view.latest_results()) is not self._latest:
            self._latest, self._results_text = latest, _results(latest)
        add_targets(gauges, self._view.tracks.targets)
        if (tracks := list(self._view.tracks.summaries.values())) != self._tracks:
            self._tracks, self._tracks_text = tracks, tracks_text(tracks)
        rest = gauges.text().encode(), self._results_text, generate_latest(self._registry)
        return b"".join([*of_rigs, self._tracks_text, *rest])

    def collect(self) -> Iterator[Metric]:
        return _totals(self._view.health())


def _queue(gauges: Gauges, health: Health) -> None:
    for state in OPEN_STATES:
        gauges.set("jobs", "Open jobs, by state.", health.jobs.get(state, 0), labels(state=state))
    for name, meaning, value in (
        ("queue_trials", "Trials that open jobs have yet to run, at least.", health.trials_waiting),
        ("queue_wait_seconds", "The longest wait of a job for a rig.", health.longest_wait),
        ("healthy", "1 while /healthz answers 200.", not health.trouble),
        ("scheduler_up", "1 while the scheduler answers.", health.scheduler_up),
        (
            "scheduler_start_time_seconds",
            "When the scheduler last started.",
            health.scheduler_started_at or None,
        ),
    ):
        gauges.set(name, meaning, value)


def _totals(health: Health) -> Iterator[Metric]:
    trials = CounterMetricFamily("arcfleet_trials", "Ended trials, by outcome.", labels=["outcome"])
    # Each outcome starts at 0, so that its first trial shows as an increase.
    for outcome in Outcome:
        trials.add_metric([outcome.value], health.outcomes.get(outcome, 0))
    yield trials
    for name, meaning, count in (
        ("lease_losses", "Rounds given up because their rig fell silent.", health.lease_losses),
        ("analysis_failures", "Analysis tasks that failed.", health.analysis_failures),
        ("store_failures", "Reads and writes of the store that failed.", health.store_failures),
    ):
        yield CounterMetricFamily(f"arcfleet_{name}", meaning, count)
    yield SummaryMetricFamily(
        "arcfleet_dispatch_seconds",
        "From a rig and its work being ready to the round's commit.",
        health.dispatches,
        health.dispatch_seconds,
    )
    yield SummaryMetricFamily(
        "arcfleet_analysis_seconds", "Analysis tasks.", health.analyses, health.analysis_seconds
    )


def _results(latest: LatestResults) -> bytes:
    gauges = Gauges()
    gauges.set("results_dropped", "Latest results left out to bound the series.", latest.dropped)
    for row in latest.rows:
        job = labels(job_name=row.job_name) + marked(row.simulated)
        gauges.set("result_timestamp_seconds", "When the job last ended.", row.ended_at, job)
        what = job + labels(variant=row.variant, hardware=row.hardware)
        if row.kind and not row.folded:
            _of_a_kind(gauges, row, what + labels(kind=row.kind))
        if row.rigs == 1:
            _of_a_rig(gauges, row, what + labels(rig=row.rig))
    return gauges.text().encode()


def _of_a_kind(gauges: Gauges, row: ResultRow, place: Labels) -> None:
    gauges.set("kind_rigs", "The rigs of the kind that ran the variant.", row.rigs, place)
    _compared(gauges, "kind", row, place)
    lowest, highest = row.ends or (None, None)
    if known := metrics.describe(row.metric):
        for rank, value in ("lowest", lowest), ("middle", row.value), ("highest", highest):
            name, own = UNIT_NAMES[known.unit], place + labels(metric=row.metric, rank=rank)
            gauges.set(f"kind_value_{name}", "The range of the rigs' medians.", value, own)


def _of_a_rig(gauges: Gauges, row: ResultRow, place: Labels) -> None:
    _compared(gauges, "result", row, place)
    measured = place + labels(metric=row.metric)
    if known := metrics.describe(row.metric):
        name = f"result_value_{UNIT_NAMES[known.unit]}"
        gauges.set(name, "The median of the sound trials.", row.value, measured)
    if row.outlier:
        gauges.set("result_outlier", "1 if the rig disagrees with its kind.", 1, measured)


def _compared(gauges: Gauges, prefix: str, row: ResultRow, place: Labels) -> None:
    gauges.set(f"{prefix}_check", "1, with the output check.", 1, place + labels(check=row.check))
    compared = place + labels(metric=row.metric, baseline=row.baseline)
    gauges.set(f"{prefix}_ratio", "The variant over its baseline.", row.ratio, compared)
    gauges.set(f"{prefix}_low_ratio", "The low end of the ratio's interval.", row.low, compared)
    gauges.set(f"{prefix}_high_ratio", "The high end of the ratio's interval.", row.high, compared)
    if row.verdict:
        judged = compared + labels(verdict=row.verdict)
        gauges.set(f"{prefix}_verdict", "1, with the verdict.", 1, judged)
