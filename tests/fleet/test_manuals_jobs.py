"""Every job file in the manual runs as it stands, but for one round only."""

from tests.fleet.runs import MARKS
from tests.support.manual import job_files

pytestmark = MARKS


def test_every_job_in_the_manual_measures_all_its_variants(manual):
    assert manual.truth.keys() == job_files().keys()
    for name, run in manual.truth.items():
        assert run.report["job"]["state"] == "done", run.text
        sound = [
            r for r in run.report["results"] if r["outcomes"].keys() == {"ok"} and r["metrics"]
        ]
        assert sound and len(sound) == len(run.report["results"]), f"{name}:\n{run.text}"


def test_the_variants_are_those_that_the_manual_names(manual):
    def variants(name):
        return {result["variant"] for result in manual.truth[name].report["results"]}

    assert variants("tuning") == {"base", "t=4", "t=16", "b+ub=2048"}
    assert {"plain ref=b10423", "mtp ref=master"} < variants("mtp-by-commit")
    assert manual.truth["try-a-pull-request"].report["results"][0]["facts"]["pr 123"]
