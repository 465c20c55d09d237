"""What arcfleet adds around an engine, beside Buildbot. Only the engine is simulated."""

import re
import tempfile
import time
from pathlib import Path
from statistics import median

from arcfleet import Client
from arcfleet.local import LocalFleet
from benchmarks import buildbot_peer, idle_agent
from benchmarks.instant_policy import furnish
from benchmarks.rows import Row, print_rows

_REPEATS = 20
_PAUSE = 0.7
_JOB = "name: overhead\nengine: {local: instant}\nmodel: local:m.gguf\nrounds: %d\n"
_PROBE = "measure: [{serve: {max_tokens: 12, repeats: 1}}]\n"


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch, LocalFleet(Path(scratch, "home")) as fleet:
        fleet.add_rig("idle", furnish(Path(scratch)))
        ours = median([_launch_delay(fleet.client) for _ in range(_REPEATS + 1)][1:])
        added = _added_to_a_trial(fleet.client)
    peer = buildbot_peer.measure(_REPEATS, _PAUSE)
    theirs, idle = median(peer.delays), idle_agent.measure(30)
    share = idle.rss / peer.worker_rss
    return [
        Row(
            "From the submitting call to the engine's process",
            f"at most half of Buildbot's {theirs * 1000:.0f} ms",
            f"{ours * 1000:.0f} ms",
            ours <= theirs / 2,
        ),
        Row("Time that arcfleet adds to a trial", "under 0.5 s", f"{added:.2f} s", added < 0.5),
        *idle_agent.rows(idle),
        Row(
            "Idle agent, RSS beside Buildbot's worker",
            f"at most 0.75 of {peer.worker_rss / (1 << 20):.1f} MiB",
            f"{share:.2f}",
            share <= 0.75,
        ),
    ]


def _launch_delay(client: Client) -> float:
    time.sleep(_PAUSE)
    began = time.time()
    job = client.submit_text(_JOB % 1 + _PROBE).id
    time.sleep(_PAUSE)
    client.wait(job, 60)
    return _stamps(client, job, "launched")[0] - began


def _added_to_a_trial(client: Client) -> float:
    """All the time from one engine's launch to the next, less the engine's own start."""
    job = client.submit_text(_JOB % 5 + _PROBE + "matrix: {args.seed: [1, 2, 3, 4]}").id
    for _ in client.watch(job, every=2):
        pass
    launched, ready = _stamps(client, job, "launched"), _stamps(client, job, "ready")
    gaps = [later - since for since, later in zip(ready, launched[1:], strict=False)]
    return sum(gaps) / len(gaps)


def _stamps(client: Client, job: str, word: str) -> list[float]:
    text = "".join(log.text for log in client.logs(job))
    return sorted(map(float, re.findall(rf"^{word} ([0-9.]+)$", text, re.MULTILINE)))


if __name__ == "__main__":
    print_rows(run())
