"""Stands in for the trial process. A variant's name says what it does, a model's how it fetches."""

import os
import pickle
import select
import sys
import time
from pathlib import Path

from arcfleet_agent.orders import frame
from arcfleet_proto.v1.agent_pb2 import FromAgent, Log, Progress, Telemetry
from arcfleet_proto.v1.rig_pb2 import Sample
from arcfleet_proto.v1.trial_pb2 import Reply, TrialResult, TrialSpec

SCRATCH = Path(os.environ["SCRATCH"])


def say(**body):
    sys.stdout.buffer.write(frame(FromAgent(**body)))
    sys.stdout.buffer.flush()


def journal(line):
    with open(SCRATCH / "journal", "a") as file:
        print(line, file=file)


def held(spec, meanwhile=lambda: None):
    """Until the test releases the trial (True) or the supervisor stops it (False)."""
    while not (SCRATCH / f"release-{spec.id}").exists():
        meanwhile()
        if select.select([sys.stdin], [], [], 0.02)[0]:
            return False
    return True


def prepare(spec):
    match spec.config.model.local:
        case "slow":
            say(progress=Progress(trial_id=spec.id, phase="download"))
            held(spec)
        case "absent":
            say(result=TrialResult(trial_id=spec.id, outcome="skipped", cause="no such model"))
        case "fatal":
            sys.exit("the fetcher fell over")


def wait(spec):
    def meanwhile():
        if spec.variant in ("crowded", "beside-containers"):
            say(telemetry=Telemetry(trial_id=spec.id, sample=Sample(other_load=os.cpu_count())))

    return "ok" if held(spec, meanwhile) else "interrupted"


def run(spec):
    result = TrialResult(trial_id=spec.id, outcome="ok")
    say(
        progress=Progress(
            trial_id=spec.id, phase="load", hides_load=spec.variant == "beside-containers"
        )
    )
    match spec.variant:
        case "wait" | "crowded" | "beside-containers":
            result.outcome = wait(spec)
        case "flood":
            for _ in range(2000):
                say(log=Log(trial_id=spec.id, text="a line of the engine's log\n" * 2000))
        case "deaf":
            time.sleep(120)
        case "die":
            sys.exit("the trial process fell over")
        case "fault":
            result.outcome, result.rig_fault = "hung", "the card is wedged"
        case "huge":
            result.replies.append(Reply(text="word " * (2 << 20)))
        case "tell":
            text = (SCRATCH / "private").read_text()
            say(log=Log(trial_id=spec.id, text=text))
            say(progress=Progress(trial_id=spec.id, phase="check", detail=text))
            result.log = result.cause = result.facts["said"] = text
        case "echo":
            result.replies.extend(Reply(text=text) for text in spec.probes[0].serve.prompts)
            result.replies.extend(Reply(text=check.text) for check in spec.checks)
        case "canary":
            assert spec.checks and not spec.probes
            result.outcome = "crashed" if (SCRATCH / "broken").exists() else "ok"
        case outcome:
            result.outcome = outcome
    say(result=result)


if __name__ == "__main__":
    order = pickle.load(sys.stdin.buffer)
    specs = [TrialSpec.FromString(each) for each in order.specs]
    journal("prepare" if order.prepare_only else specs[0].id)
    for each in specs:
        (prepare if order.prepare_only else run)(each)
