"""Tunes on seeded landscapes with the product's own strategy, beside Optuna's TPE."""

import sys
from statistics import fmean

from arcfleet_controller.analysis.tuning import TuningResult, TuningState
from arcfleet_controller.spec.plan import read_plan
from arcfleet_controller.strategies import strategy_of
from benchmarks import peers
from benchmarks.rows import Row, print_rows
from tests.analysis.landscapes import COUNTS, FLAGS, NOISE, POINTS, Landscape, point_of
from tests.analysis.tuned_rig import args_of, run_tuning

# The search was developed on the seeds below this one.
FIRST_SEED = 30_000
RUNS = 400
# Optuna and the flat landscapes take the first so many, which tell as much as is asked of them.
_FEWER_RUNS = 100


def tuned(landscape: Landscape) -> tuple[TuningResult, tuple[int, ...]]:
    """Gives the conclusion, and the setting that the user is told to run."""
    plan = read_plan(landscape.job(), "job.yaml")
    strategy, trials = strategy_of(plan), run_tuning(plan, landscape.start)
    [found] = strategy.conclude({"rig": strategy.judge(trials)}, 1, done=True).tunings
    return found, point_of(args_of(strategy.variant(found.pick)))


def _near_by_optuna(seeds: range) -> float:
    landscapes = list(map(Landscape, seeds))
    shared = {"counts": dict(zip(FLAGS, COUNTS, strict=True)), "noise": NOISE}
    tables = [
        shared | {"seed": seed, "line": each.line, "speeds": _sound_speeds(each)}
        for seed, each in zip(seeds, landscapes, strict=True)
    ]
    picks = map(tuple, peers.ask("optuna", tables))
    return fmean(map(Landscape.is_near_best, landscapes, picks))


def _sound_speeds(landscape: Landscape) -> list[tuple[tuple[int, ...], float]]:
    sound = (point for point in POINTS if landscape.fits(point) and not landscape.is_garbage(point))
    return [(point, landscape.speed(point)) for point in sound]


def run(first: int = FIRST_SEED, runs: int = RUNS) -> list[Row]:
    seeds = range(first, first + runs)
    results = [(each, *tuned(each)) for each in map(Landscape, seeds)]
    near = fmean(landscape.is_near_best(pick) for landscape, _, pick in results)
    garbage = sum(landscape.is_garbage(pick) for landscape, _, pick in results)
    starts = max(found.starts for _, found, _ in results)
    flat = [tuned(Landscape(seed, flat=True))[0] for seed in seeds[:_FEWER_RUNS]]
    claimed = fmean(found.state == TuningState.FASTER for found in flat)
    by_optuna = _near_by_optuna(seeds[:_FEWER_RUNS])
    measured = f"{near:.1%}; Optuna's TPE with 100 starts {by_optuna:.0%}"
    return [
        Row("The pick is within 2% of the true best", "at least 90%", measured, near >= 0.9),
        Row("Most starts before the confirmation", "at most 40", str(starts), starts <= 40),
        Row("Picks that give garbage", "none", str(garbage), not garbage),
        Row(
            "A gain is claimed on a flat landscape", "at most 5%", f"{claimed:.0%}", claimed <= 0.05
        ),
    ]


if __name__ == "__main__":
    print_rows(run(*map(int, sys.argv[1:])))
