"""A strategy says how a job expands, what its next round holds and what it concludes.

Start with `base.py` for the interface. The registry is here, and `rounds.py` is its main user.
"""

from arcfleet_controller.strategies.base import Strategy
from arcfleet_controller.strategies.bisect import BisectStrategy
from arcfleet_controller.strategies.compare import CompareStrategy
from arcfleet_controller.strategies.fixed_rounds import FixedRoundsStrategy
from arcfleet_controller.strategies.recap import NO_RECAP, Counts
from arcfleet_controller.strategies.tune import TuneStrategy
from arcfleet_proto.errors import BadInput
from arcfleet_proto.v1.plan_pb2 import JobPlan

MOST_ADDED_ROUNDS = 10_000
# The first one that applies is a job's strategy.
STRATEGIES: tuple[type[Strategy], ...] = (
    TuneStrategy,
    BisectStrategy,
    FixedRoundsStrategy,
    CompareStrategy,
)


def strategy_of(plan: JobPlan, earlier: Counts = NO_RECAP.counts) -> Strategy:
    return next(strategy for strategy in STRATEGIES if strategy.applies_to(plan))(plan, earlier)


def check_extension(plan: JobPlan, rounds: int) -> None:
    if not 1 <= rounds <= MOST_ADDED_ROUNDS:
        raise BadInput(f"a job is extended by 1 to {MOST_ADDED_ROUNDS:,} rounds")
    if not strategy_of(plan).can_be_extended:
        raise BadInput("a search chooses its own rounds, so it cannot be extended: rerun it")
