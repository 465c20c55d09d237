from hypothesis import given
from hypothesis import strategies as st

from arcfleet_controller.scheduler.core import fairness
from arcfleet_controller.scheduler.core.pools import Pools
from arcfleet_controller.scheduler.core.state import KnownRig, ScheduledJob, Seat
from arcfleet_controller.spec.plan import read_plan
from arcfleet_proto.v1.plan_pb2 import JobPlan
from tests.support.made_up import job_text, rig_info

PLAN = read_plan(job_text(), "job")


@given(st.lists(st.tuples(st.integers(-100, 100), st.floats(1, 4)), min_size=2, max_size=4))
def test_every_submitter_gets_a_share_whatever_the_priorities_and_round_lengths(submitters):
    rig, seats = KnownRig("rig", rig_info("m")), []
    for number, (priority, _) in enumerate(submitters, start=1):
        plan = JobPlan.FromString(PLAN.SerializeToString())
        plan.priority = priority
        seats.append(Seat(ScheduledJob(str(number), plan, f"user-{number}", Pools()), 0, 0))
    spent = [0.0] * len(seats)
    for _ in range(300):
        turn = seats.index(fairness.in_turn(rig, seats)[0])
        fairness.start_turn(rig, seats[turn].job)
        fairness.end_turn(rig, seats[turn].job, submitters[turn][1])
        spent[turn] += submitters[turn][1]
    # Weights run from a tenth to ten, and each may be one round ahead.
    assert min(spent) > 0 and max(spent) <= 100 * (min(spent) + 4)
