"""Seeded jobs on made-up measurements, run through the product's own rounds and verdicts."""

import random
from collections.abc import Iterator
from statistics import fmean

from benchmarks.pooling_alone import verdicts
from benchmarks.rows import Row, print_rows
from tests.analysis.making import bisect_plan, ended, make_plan, noisy, ok, run_job
from tests.scheduling.measured_job import like_rigs, plan_of, run_measured, speeds, unlike_rigs

# The standard deviation of one trial, such that the ratio of a pair has one of 2%.
NOISE = 0.02 / 2**0.5
COMMITS = 64
# The rules were made on other seeds. Whoever tunes them on these must take new ones.
_FIRST_SEED = 90_000
_RIGS = ("a", "b", "c")
_SWEEP = [f"v{n}" for n in range(13)]
# The standard deviation of like rigs' true ratios.
_BETWEEN = 0.01
# For each number of like rigs: how many whole jobs run, and how many through the pooling alone.
_JOBS = {10: (200, 1000), 100: (30, 500), 2000: (2, 200)}
# The true gain, the verdicts that are false with it, and the ratios that a liar claims.
_LIES = (0, ("better", "worse"), (1.01, 1.02, 1.03, 1.05, 2)), (0.05, ("worse",), (0.99, 0.97, 0.5))
# The mean trials of the sweep with one gain on three rigs, on commit 919ca26.
_TRIALS_BEFORE = 386


def _troubled(chance: random.Random, speed: float, noise: float):
    """One trial in ten is lost, interrupted, cut off from its partner or never begun."""
    result, draw = noisy(chance, speed, noise), chance.random()
    if draw < 0.05:
        return ended(chance.choice(["lost", "rig_error", "interrupted"]))
    if draw < 0.08:
        result.continuity = "after a restart"
    return None if 0.08 <= draw < 0.1 else result


def false_verdicts(jobs: int) -> float:
    """The share of jobs with no true difference that show any better or worse."""
    plan, chance = make_plan(*_SWEEP), random.Random(_FIRST_SEED + 1)
    reports = (run_job(plan, lambda *_: _troubled(chance, 100, NOISE), _RIGS) for _ in range(jobs))
    return fmean(any(c.verdict in ("better", "worse") for c in r.comparisons) for r in reports)


def gain_found(jobs: int) -> tuple[float, float]:
    """How often a gain of 5% is found on one rig, and after how many rounds on average."""
    plan, chance = make_plan(*_SWEEP[:2]), random.Random(_FIRST_SEED + 2)

    def play(_rig, variant, _round):
        return noisy(chance, 105 if variant == "v1" else 100, NOISE)

    found = [c for _ in range(jobs) for c in run_job(plan, play).comparisons]
    return fmean(c.verdict == "better" for c in found), fmean(c.pairs for c in found)


def _whole_jobs(chance: random.Random, jobs: int, variants: int, rigs, gain: float, between: float):
    for _ in range(jobs):
        yield run_measured(plan_of(variants), rigs, speeds(chance, gain, between=between), chance)


def _shows_difference(found: dict[str, str]) -> bool:
    return not {"better", "worse"}.isdisjoint(found.values())


def _both(whole: list[bool], alone: list[bool]) -> tuple[float, str]:
    counts = f"{sum(whole)} of {len(whole)} whole, {sum(alone)} of {len(alone):,} pooled alone"
    share = fmean(whole + alone)
    return share, f"{share:.1%} ({counts})"


def _like_rig_rows(rigs: int) -> Iterator[Row]:
    chance, (whole, alone) = random.Random(_FIRST_SEED + 1000 + rigs), _JOBS[rigs]
    jobs = [
        (job.of("v1")[0].verdict == "better", fmean(job.rounds), max(job.rounds))
        for job in _whole_jobs(chance, whole, 2, like_rigs(rigs), 0.05, _BETWEEN)
    ]
    hits, means, most = map(list, zip(*jobs, strict=True))
    more = [verdicts(chance, 2, rigs, 0.05, _BETWEEN)["v1"] == "better" for _ in range(alone)]
    share, words = _both(hits, more)
    yield Row(
        f"Simulated: a 5% gain found on {rigs:,} like rigs (2% noise, 1% between rigs)",
        "99%, in at most 3 rounds a rig",
        f"{words}, in {fmean(means):.2f} rounds a rig; the fastest runs {fmean(most):.1f}",
        share >= 0.99 and fmean(means) <= 3,
    )
    share, words = _both(
        [
            job.shows_difference
            for job in _whole_jobs(chance, whole, 2, like_rigs(rigs), 0, _BETWEEN)
        ],
        [_shows_difference(verdicts(chance, 2, rigs, 0, _BETWEEN)) for _ in range(alone)],
    )
    what = f"Simulated: any false better or worse on {rigs:,} like rigs"
    yield Row(what, "at most 5%", words, share <= 0.05)


def _sweep_rows() -> Iterator[Row]:
    chance, whole, alone = random.Random(_FIRST_SEED + 13), 60, 500
    for where, rigs, kinds in ("like", like_rigs(3), 1), ("unlike", unlike_rigs(3), 3):

        def pooled(gain: float, kinds: int = kinds) -> dict[str, str]:
            return verdicts(chance, 13, 3 // kinds, gain, 0, kinds)

        jobs = [(job.of("v1"), job.trials) for job in _whole_jobs(chance, whole, 13, rigs, 0.05, 0)]
        trials = fmean(trials for _, trials in jobs)
        share, words = _both(
            [c.verdict == "better" for found, _ in jobs for c in found],
            [pooled(0.05)["v1"] == "better" for _ in range(alone)],
        )
        yield Row(
            f"Simulated: a 5% gain found among 13 variants on 3 {where} rigs",
            f"95%, in a third fewer than {_TRIALS_BEFORE} trials",
            f"{words}, in {trials:.0f} trials",
            share >= 0.95 and trials <= _TRIALS_BEFORE * 2 / 3,
        )
        share, words = _both(
            [job.shows_difference for job in _whole_jobs(chance, whole, 13, rigs, 0, 0)],
            [any(_shows_difference(pooled(0)) for _ in range(kinds)) for _ in range(alone)],
        )
        what = f"Simulated: any false better or worse among 13 variants on 3 {where} rigs"
        yield Row(what, "at most 5%", words, share <= 0.05)


def _few_rig_rows() -> Iterator[Row]:
    chance, jobs, many = random.Random(_FIRST_SEED + 5), 1000, range(4000)
    found = [
        fmean(verdicts(chance, 2, rigs, 0.03, _BETWEEN)["v1"] == "better" for _ in range(jobs))
        for rigs in range(1, 6)
    ]
    yield Row(
        f"Simulated: a 3% gain found on 1, 2, 3, 4 and 5 like rigs ({jobs:,} jobs, pooled alone)",
        "none under one rig",
        ", ".join(f"{share:.0%}" for share in found),
        min(found) == found[0],
    )
    turned = max(
        fmean(verdicts(chance, 2, 5, gain, _BETWEEN, claimed=lie)["v1"] in false for _ in many)
        for gain, false, lies in _LIES
        for lie in lies
    )
    what = "Simulated: a false verdict where one rig of five lies (the worst of 8 lies, 4,000 jobs)"
    yield Row(what, "at most 5%", f"{turned:.1%}", turned <= 0.05)


def bisected(jobs: int, watch: str) -> tuple[float, float]:
    """How often the planted commit is named, a break or a fix in turn, and the mean of trials."""
    plan, chance = bisect_plan(COMMITS, watch), random.Random(_FIRST_SEED + 3)
    right, trials = [], []
    for job in range(jobs):
        culprit = chance.randrange(1, COMMITS)

        def play(_rig, variant, _round, culprit=culprit, fix=job % 2):
            broken = (int(variant[1:]) >= culprit) != fix
            if watch == "hung":
                return ended("hung") if broken and chance.random() < 0.25 else ok()
            return noisy(chance, 96.08 if broken else 100, 0.02)

        report = run_job(plan, play)
        [search] = report.bisections
        right.append(search.state == "found" and search.suspects == [f"c{culprit}"])
        trials.append(len(report.trials))
    return fmean(right), fmean(trials)


def run() -> Iterator[Row]:
    for rigs in _JOBS:
        yield from _like_rig_rows(rigs)
    yield from _sweep_rows()
    yield from _few_rig_rows()
    false = false_verdicts(120)
    what = "Simulated: 120 jobs with no difference (13 variants, 3 rigs, retries) that show one"
    yield Row(what, "at most 6%", f"{false:.1%}", false <= 0.06)
    found, rounds = gain_found(500)
    yield Row(
        "Simulated: a 5% gain found between 2 variants on 1 rig (500 jobs)",
        "at least 95%, in at most 6 rounds",
        f"{found:.1%}, in {rounds:.1f} rounds",
        found >= 0.95 and rounds <= 6,
    )
    for watch, what in {
        "decode_tps@1": "a step of twice the noise",
        "hung": "a one-in-four hang",
    }.items():
        right, trials = bisected(200, watch)
        what = f"Simulated: bisection of {COMMITS} commits is right for {what} (200 jobs)"
        yield Row(what, "at least 95%", f"{right:.1%}, in {trials:.0f} trials", right >= 0.95)


if __name__ == "__main__":
    print_rows(run())
