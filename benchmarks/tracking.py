"""Seeded nights of a simulated upstream, through a track's own decisions, and through Otava."""

from collections import defaultdict
from dataclasses import dataclass, field
from statistics import fmean

from arcfleet_controller.tracking.findings import accept
from benchmarks import peers
from benchmarks.rows import Row, print_rows
from tests.tracking.world import KINDS, World, number_of

# The deviation of one trial, and that of a rig's level in one night.
NOISE, DRIFT = 0.02, 0.03
COMMITS_A_NIGHT = 16
# The rules were made on other seeds. Whoever tunes them on these must take new ones.
QUIET_SEEDS, STEP_SEEDS = range(70_000, 70_006), range(80_000, 80_004)
NIGHTS_IN_A_YEAR = 365
# In a history with steps, the kinds take turns, so each has a step in every third spell.
STEPS, SPELL, LEAD_IN = 50, 7, 21
# Otava's change point is a step's if it lies so near, and is raised within so many nights.
_NEAR, _PATIENCE = 3, 14


@dataclass
class Nights:
    """It holds each kind's speed by night, as a tracker without pairs would have it."""

    series: dict = field(default_factory=lambda: defaultdict(list))
    false_notices: int = 0
    # Each as (kind, night, whether it was told that night, whether with the right commit).
    steps: list = field(default_factory=list)
    trials: int = 0


def simulate(seed: int, nights: int, step_nights: range = range(0)) -> Nights:
    world, seen = World(seed, noise=NOISE, drift=DRIFT), Nights()
    for night in range(nights):
        kind = KINDS[len(seen.steps) % len(KINDS)]
        step = None
        if night in step_nights:
            step = world.plant(world.chance.randint(1, COMMITS_A_NIGHT), [kind], 0.95)
        told = [finding for finding in world.night(COMMITS_A_NIGHT) if finding.is_told]
        if step:
            own = [
                f for f in told if (f.change, f.cause, f.kinds) == ("slower", "upstream", [kind])
            ]
            right = any(f.commit and number_of(f.commit) == step.start for f in own)
            seen.steps.append((kind, night, bool(own), right))
        elif not step_nights:
            seen.false_notices += len(told)
        if told:
            world.history = accept(world.history)
        newest = [p for p in world.history.points[-2 * len(KINDS) :] if p.order == night + 1]
        for point in newest:
            seen.series[point.kind].append(point.value)
    seen.trials = world.trials
    return seen


def otava(histories: list[Nights]) -> list[dict[str, list[list[int]]]]:
    """Gives each history's alerts by kind, as `otava_peer.alerts` does."""
    return peers.ask("otava", [each.series for each in histories])


def run(quiet_seeds: range = QUIET_SEEDS, step_seeds: range = STEP_SEEDS) -> list[Row]:
    quiet = [simulate(seed, NIGHTS_IN_A_YEAR) for seed in quiet_seeds]
    step_nights = range(LEAD_IN, LEAD_IN + STEPS * SPELL, SPELL)
    stepped = [simulate(seed, step_nights[-1] + _PATIENCE, step_nights) for seed in step_seeds]
    false = fmean(each.false_notices for each in quiet)
    trials = fmean(each.trials for each in quiet) / NIGHTS_IN_A_YEAR / len(KINDS)
    steps = [step for each in stepped for step in each.steps]
    first_night = fmean(told for _, _, told, _ in steps)
    right = fmean(right for _, _, told, right in steps if told)
    their_false = fmean(sum(map(len, alerts.values())) for alerts in otava(quiet))
    delays = [
        min(
            (
                raised - night
                for raised, named in alerts[kind]
                if abs(named - night) <= _NEAR and raised >= night
            ),
            default=_PATIENCE,
        )
        for each, alerts in zip(stepped, otava(stepped), strict=True)
        for kind, night, _, _ in each.steps
    ]
    at_once, in_time = (fmean(delay < most for delay in delays) for most in (1, _PATIENCE))
    return [
        Row(
            f"Simulated: false notices in a year of nights on three kinds ({len(quiet)} years)",
            "at most 1",
            f"{false:.2f}, at {trials:.0f} trials a rig each night; Otava {their_false:.1f}",
            false <= 1,
        ),
        Row(
            f"Simulated: a 5% step is told on its first night ({len(steps)} steps)",
            "at least 95%",
            f"{first_night:.1%}; Otava {at_once:.1%}, and {in_time:.1%} in {_PATIENCE} nights",
            first_night >= 0.95,
        ),
        Row(
            f"Simulated: those notices name the right one of the night's {COMMITS_A_NIGHT} commits",
            "at least 95%",
            f"{right:.1%}; Otava names a night",
            right >= 0.95,
        ),
    ]


if __name__ == "__main__":
    print_rows(run())
