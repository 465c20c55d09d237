"""The serve probe against a server of known pace, and against llama.cpp: the error of its rates.

llama-benchy's error against the same server is shown too.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import mean, median

from arcfleet_agent.policy.rules import Policy
from arcfleet_proto.v1.trial_pb2 import Engine
from benchmarks import peers
from benchmarks.rows import Row, print_rows
from tests.support import real
from tests.support.paced_server import PacedServer, Sent, total_tps
from tests.trial.driver import config, run_trial, running_server, serve, spec

_STREAMS = (1, 8, 32)
_PACE = 100
_TOKENS = 255
# Five words, for a tokenizer that llama-benchy can load without a download.
_WORDS = ["?", "the", "old", "mill", "door"]
_TOKENIZER = {
    "model": {"type": "WordLevel", "vocab": {w: n for n, w in enumerate(_WORDS)}, "unk_token": "?"},
    "pre_tokenizer": {"type": "Whitespace"},
}


def run() -> list[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        return [_error_row(folder, True), _error_row(folder, False), _real_row(folder)]


def _waves(server: PacedServer) -> list[list[Sent]]:
    timed = iter(sent for sent in server.sent if sent.tokens == _TOKENS)
    return [[next(timed) for _ in range(streams)] for streams in _STREAMS]


def _error_row(folder: Path, token_ids: bool) -> Row:
    with PacedServer(_PACE, token_ids) as server:
        asked = spec(config(), serve(_STREAMS, _TOKENS))
        metrics = run_trial(folder, running_server(server.url), asked).metrics
    waves = _waves(server)
    decode = [metrics[f"decode_tps@{len(w)}"] / median(x.decode_tps for x in w) for w in waves]
    total = [metrics[f"total_tps@{len(wave)}"] / total_tps(wave) for wave in waves]
    measured = f"per stream {_errors(decode)}; all streams {_errors(total)}"
    measured += f"; llama-benchy per stream {_errors(_benchy(folder, token_ids))}"
    counts = "token ids" if token_ids else "only a final count"
    what = f"Error of the rate at 1, 8 and 32 streams, three tokens an event, {counts}"
    return Row(what, "under 1%", measured, all(abs(ratio - 1) < 0.01 for ratio in decode + total))


def _real_row(folder: Path) -> Row:
    model = real.model_file()
    engine = Engine(type="llama.cpp", release="b9222", backend="cpu")
    asked = spec(config(engine, model.name, args={"t": 1, "c": 512}), serve((1,), 48, repeats=3))
    policy = Policy(model_dirs=(model.parent,), keep_free_ram=0)
    result = run_trial(folder, policy, asked, cache=real.cache_dir())
    # The server's clock starts at the first token, as ours does.
    own = median((x.completion_tokens - 1) / x.engine_decode_time for x in result.replies)
    ratio = result.metrics["decode_tps@1"] / own
    what = "Error of the rate on real llama.cpp, against the server's own clock"
    return Row(what, "under 3%", _errors([ratio]), abs(ratio - 1) < 0.03)


def _errors(ratios: list[float]) -> str:
    return ", ".join(f"{ratio - 1:+.2%}" for ratio in ratios)


def _benchy(folder: Path, token_ids: bool) -> list[float]:
    program = peers.programs("llama-benchy") / "llama-benchy"
    tokenizer, saved = folder / "tokenizer.json", folder / "benchy.json"
    tokenizer.write_text(json.dumps(_TOKENIZER))
    with PacedServer(_PACE, token_ids) as server:
        server.pages["/v1/book"] = " ".join(_WORDS * 2000)
        argv = [program, "--base-url", server.url, "--book-url", f"{server.url}/book"]
        argv += ["--model", "test/paced", "--tokenizer", str(tokenizer), "--runs", "1"]
        argv += ["--pp", "32", "--tg", str(_TOKENS), "--concurrency", *map(str, _STREAMS)]
        argv += ["--no-warmup", "--skip-coherence", "--no-adapt-prompt"]
        argv += ["--format", "json", "--save-result", str(saved)]
        env = {"PATH": os.defpath, "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        subprocess.run(argv, env=env, check=True, stdout=subprocess.DEVNULL, timeout=300)
    runs = json.loads(saved.read_text())["benchmarks"]
    return [
        each["tg_req_throughput"]["mean"] / mean(sent.decode_tps for sent in wave)
        for each, wave in zip(runs, _waves(server), strict=True)
    ]


if __name__ == "__main__":
    print_rows(run())
