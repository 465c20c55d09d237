"""What the reference rig voids is void in the status, the report and the results alike."""

from collections import Counter

import pytest

from arcfleet_controller.store import result_queries
from arcfleet_controller.view import ResultsQuery
from tests.analysis.making import recorded
from tests.support.made_up import result_of


def _fluent_but_wrong_on_the_b70(spec, outcome, rig):
    result = result_of(spec, outcome, rig)
    result.ClearField("replies")
    for reply in recorded("rope1000" if rig.machine == "b70" else "control"):
        result.replies.add(**reply)
    return result


def _finish(world, rig):
    while world.agents[rig].todo:
        world.finish(rig)


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("order", [("b70", "ref"), ("ref", "b70")])
def test_every_view_agrees_whichever_rig_ends_first(world, order, restart):
    world.outcome_of = _fluent_but_wrong_on_the_b70
    for name, card in {"b70": "B70", "ref": "B60", "slow": "B390"}.items():
        world.add_rig(name, card)
    job = world.submit("rigs: [{gpu: B70}, {gpu: B390}]", "check: {reference: B60}", variants="a")
    _finish(world, order[0])
    if restart:
        world.restart()
    _finish(world, order[1])

    # The job is still open, so no summary has judged it yet.
    status = world.status(job)
    assert status.state == "running"
    assert dict(status.outcomes) == {"ok": 2, "wrong_output": 2}
    assert Counter(row.outcome for row in world.report(job).trials) == dict(status.outcomes)

    world.run()
    status = world.status(job)
    assert (status.state, dict(status.outcomes)) == ("done", {"ok": 4, "wrong_output": 2})
    with world.database.reading() as connection:
        tables = result_queries.results_page(connection, ResultsQuery()).groups
    void = [(row.rig, row.check) for table in tables for row in table.rows if row.value is None]
    assert void == [("b70", "failed")]
