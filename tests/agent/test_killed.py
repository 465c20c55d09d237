"""SIGKILL of the agent in each phase, with the real trial process and the real llama-server."""

import signal

import pytest

from arcfleet_agent import machine_lock
from arcfleet_proto.v1.trial_pb2 import CheckPrompt, Config, Engine, Model, Probe, ServeProbe
from tests.agent.harness import ANY_TIME, spec
from tests.support import real
from tests.support.hub import Hub
from tests.support.processes import all_gone, is_gone
from tests.support.repository import CMAKE, Repository
from tests.support.waiting import until

pytestmark = pytest.mark.slow


def names(agent):
    return [process.name() for process in agent.descendants() if not is_gone(process)]


def kill_in(agent, controller, trial, phase, program):
    def reached():
        phases = {
            each.phase for each in controller.received("progress") if each.trial_id == trial.id
        }
        assert not [each for each in controller.received("result") if each.trial_id == trial.id]
        return phase in phases and any(program in name for name in names(agent))

    controller.dispatch(trial)
    until(reached)
    processes = agent.descendants()
    agent.stop(signal.SIGKILL)
    until(lambda: not machine_lock.is_held())
    until(lambda: all_gone(processes))
    agent.start(scripted=False)
    controller.wait_until_asked()


@pytest.fixture
def config(agent):
    model = real.model_file()
    mine = f"{{type: llama.cpp, path: {real.llama_bin()}, backend: cpu}}"
    agent.write_policy(
        f"{ANY_TIME}cpus: 1\nkeep_free_ram: 0\nmodel_dirs: [{model.parent}]\n"
        f"engines: {{mine: {mine}}}\n"
    )
    return Config(engine=Engine(local="mine"), model=Model(written="local", local=model.name))


def test_a_killed_agent_leaves_no_engine_and_reports_the_trial_lost(agent, controller, config):
    story = "Write a long story about a lighthouse."
    sampling = '{"temperature": 0, "ignore_eos": true}'
    serve = ServeProbe(
        streams=[1], max_tokens=8, repeats=1000, prompts=[story], sampling_json=sampling
    )
    checks = [CheckPrompt(text=story, max_tokens=256)] * 100
    agent.start(scripted=False)
    for phase, work in (
        ("load", {"checks": checks}),
        ("check", {"checks": checks}),
        ("serve@1", {"probes": [Probe(serve=serve)]}),
    ):
        trial = spec(f"in-{phase[:5]}", config=config, **work)
        kill_in(agent, controller, trial, phase, "llama-server")
        assert controller.result(trial.id).outcome == "lost"


def test_a_killed_download_or_build_leaves_no_process_and_no_result(
    agent, controller, config, tmp_path
):
    github = Repository(tmp_path / "github")
    endless = github.commit({"CMakeLists.txt": f"{CMAKE}execute_process(COMMAND sleep 120)\n"})
    with Hub() as hub:
        hub.faults.append("stall")
        fetched = Config(engine=config.engine, model=hub.add("Qwen/tiny", {"tiny.gguf": b"GGUF"}))
        built = Config(engine=github.engine(endless), model=config.model)
        agent.env |= github.env | hub.env | {"ARCFLEET_CACHE": str(tmp_path / "cache")}
        agent.start(scripted=False)
        kill_in(agent, controller, spec("fetching", config=fetched), "download", "python")
        kill_in(agent, controller, spec("building", config=built), "build", "sleep")

    assert controller.received("result") == []
