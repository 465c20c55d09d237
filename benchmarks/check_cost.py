"""What the check under load adds to the demo, on real llama.cpp.

The phases of each trial give it, which is steadier than the difference between two runs.
"""

import json
import os
import tempfile
import time
from contextlib import closing
from pathlib import Path

from arcfleet.local import LocalFleet
from arcfleet_controller.analysis.output_check.sample import Sample
from arcfleet_controller.store.database import Database, sqlite_url
from arcfleet_controller.store.trial_queries import trials_of_rigs
from arcfleet_proto.shipped import shipped
from arcfleet_proto.states import Stage
from benchmarks.rows import Row, print_rows
from tests.support import real

# The demo's two rigs on a machine with no card.
_RIGS: dict[str, dict[str, object]] = {"one-core": {"cpus": 1}, "all-cores": {}}


def run() -> list[Row]:
    os.environ["ARCFLEET_CACHE"] = str(real.cache_dir())
    real.llama_bin()
    shared = {"gpus": [], "model_dirs": [str(real.model_file().parent)], "keep_free_ram": "512 MiB"}
    selectors = json.dumps([{"name": name} for name in _RIGS])
    began = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch, "home")) as fleet:
        for name, own in _RIGS.items():
            policy = Path(scratch, f"{name}.yaml")
            policy.write_text(json.dumps(shared | own))
            fleet.add_rig(name, policy)
        job = fleet.client.submit_text(f"{shipped('jobs/demo.yaml').read_text()}rigs: {selectors}")
        fleet.client.wait(job.id)
        whole = time.monotonic() - began
        database = Database(sqlite_url(fleet.home / "controller" / "arcfleet.db"))
        with closing(database), database.reading() as connection:
            trials = trials_of_rigs(connection, job.id, dict.fromkeys(_RIGS, Sample()))
    phases = [phase for trial in trials for phase in trial.open().result.phases]
    added = sum(p.end - p.start for p in phases if p.name.startswith(f"{Stage.CHECK}@"))
    share = added / (whole - added)
    measured = f"{share:.1%} ({added:.1f} s of {whole:.0f} s)"
    return [
        Row("Time that the check under load adds to the demo", "under 15%", measured, share < 0.15)
    ]


if __name__ == "__main__":
    print_rows(run())
