"""A real controller and one real agent, for jobs on real llama.cpp."""

from contextlib import contextmanager

from arcfleet.local import LocalFleet
from tests.support import real


@contextmanager
def job_runner(folder):
    """Gives a function from a job's text to its report and its results by variant.

    The rig offers its processors, and the models in `folder / "models"`.
    """
    (folder / "policy.yaml").write_text(f"model_dirs: [{folder / 'models'}]\ngpus: []\n")
    env = {"ARCFLEET_CACHE": str(real.cache_dir()), "ARCFLEET_LOCK": str(folder / "lock")}
    with LocalFleet(folder / "fleet", env) as fleet:
        fleet.add_rig("here", folder / "policy.yaml")

        def run_job(text):
            job = fleet.client.wait(fleet.client.submit_text(text, "job.yaml").id)
            # pytest shows it when a test fails.
            print(fleet.client.document(job.id).text)
            report = fleet.client.report(job.id)
            return report, {each["variant"]: each for each in report["results"]}

        yield run_job
