"""The releases that conda-forge really has."""

from arcfleet_controller.pinning import pin
from arcfleet_controller.spec.plan import read_plan
from tests.support.commands import arcfleet_json

JOB = "name: update\nmodel: local:m.gguf\nmatrix: {engine.release: [previous, latest]}\n"


def test_previous_and_latest_are_the_two_that_are_listed_first(tmp_path):
    listed = [each["release"] for each in arcfleet_json("releases")]
    assert listed.index("b9222") < listed.index("b7126")
    plan = pin(read_plan(JOB, "job.yaml"), JOB, tmp_path)
    assert [variant.configs[0].engine.release for variant in plan.variants] == listed[1::-1]
