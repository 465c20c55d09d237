"""Simulated results of the size and the kind of real ones, for tests of cost."""

from functools import cache

from arcfleet_proto.v1.trial_pb2 import TrialResult
from tests.analysis.making import recorded
from tests.support.made_up import GiB, rig_info

_METRICS = [
    *(
        f"{name}@{streams}"
        for name in ("decode_tps", "prefill_tps", "total_tps", "ttft")
        for streams in (1, 4)
    ),
    *("start_time", "model_size", "rss_peak", "swap_peak", "mem_available_min"),
    *("vram_peak", "pinned_ram_peak"),
]
_FACTS = {"flash_attention": "on", "release": "b9222", "start": "warm", "context": "8192"}
_FACTS |= {"speculation": "off", "threads": "8", "offloaded_layers": "33/33", "level_zero": "on"}
_SAMPLES = 60
_ESSAY = (
    "The printing press changed how ideas travelled through Europe. Before it, a monk might spend "
    "a year on one book, and few people outside the church owned any. Within fifty years, printers "
    "had set up shop in more than two hundred towns, and pamphlets cost less than a day's bread. "
)


@cache
def _template(rig):
    result = TrialResult(outcome="ok", continuity="same", facts=_FACTS, rig=rig_info(rig, "B60"))
    result.rig.ClearField("offer")
    result.gpus.append(result.rig.gpus[0].address)
    result.hashes.update(engine="e" * 64, model="a" * 64)
    result.recipe.launch = "llama-server -m m.gguf --host 127.0.0.1 --port 8080 -ngl 99 -fa on"
    for reply in recorded("control"):
        result.replies.add(**reply, prompt_tokens=40)
        result.recipe.requests.append(f"curl {'-H header ' * 30} {reply['prompt']!r}")
    for number in range(5):
        timed = {"phase": f"serve@{4 if number else 1}", "prompt": f"Write essay {number}."}
        result.replies.add(**timed, text=_ESSAY, finish_reason="length", ttft=1, decode_tps=1)
    for name in ("load", "check", "warm-up", "serve@1", "serve@4"):
        result.phases.add(name=name, start=len(result.phases), end=len(result.phases) + 1)
    for second in range(_SAMPLES):
        sample = result.series.add(time=second, mem_available=50 * GiB, swap_used=0, rss=GiB)
        sample.cards.add(address=result.gpus[0], vram=20 * GiB, pinned_ram=GiB)
    return result


def realistic_result(random, rig, speed=50.0, reworded=0.0):
    """The check's replies are real. The share `reworded` have a timed reply of their own."""
    result = TrialResult()
    result.CopyFrom(_template(rig))
    result.metrics.update({name: speed * random.uniform(0.98, 1.02) for name in _METRICS})
    result.started_at, result.duration = 1.7e9 + random.random(), 60 + random.random()
    result.series[-1].rss += random.random()
    for reply in result.replies:
        reply.engine_decode_time = random.random()
    result.replies[-1].ttft = result.replies[-1].decode_tps = random.random()
    if random.random() < reworded:
        result.replies[-1].text += f"By {random.randrange(1500, 10**6)}, most towns had a press."
    return result
