"""Stands in for llama-server, llama-bench or vllm, and behaves as `script.json` beside it says."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

from paced_server import PacedServer

SCRIPT = json.loads(Path(__file__).with_name("script.json").read_text())


def say(text):
    os.write(2, f"{text}\n".encode())


def end():
    say(SCRIPT.get("last_words", ""))
    if "signal" in SCRIPT:
        os.kill(os.getpid(), SCRIPT["signal"])
    os._exit(0)


def flood():
    block = ("x" * 99 + "\n") * 1000
    while True:
        say(block)
        time.sleep(0.01)


def fault(handler, request):
    if SCRIPT.get("compiles"):
        say(f"asked {json.dumps(request['messages'][0]['content'])}")
        time.sleep(0 if handler.server.sent else SCRIPT["compiles"])
    if SCRIPT.get("on_request") == "hang":
        time.sleep(600)
    if SCRIPT.get("on_request") == "end":
        handler.begin_stream()
        end()
    if SCRIPT.get("on_request") == "lose_worker":
        say(SCRIPT["last_words"])
        handler.server.pages.clear()
        return handler.answer(500, {"error": {"message": "EngineDeadError"}})
    if SCRIPT.get("drafts"):
        rounds = 1 + len(handler.server.sent)
        handler.server.pages["/metrics"] = "".join(
            f'vllm:spec_decode_num_{name}_total{{engine="0"}} {1000 + rounds * each}.0\n'
            for name, each in SCRIPT["drafts"].items()
        )
    return False


def stop(*_):
    say("stopped gently")
    os._exit(0)


def main():
    if "--help" in sys.argv:
        return say("--port PORT\n--offline")
    key = os.environ.get("LLAMA_API_KEY") or os.environ.get("VLLM_API_KEY", "")
    say("started " + json.dumps({"argv": sys.argv[1:], "env": dict(os.environ)}))
    say(f"cores {sorted(os.sched_getaffinity(0))}\n{SCRIPT.get('log', '')}")
    signal.signal(signal.SIGTERM, signal.SIG_IGN if SCRIPT.get("deaf") else stop)
    if SCRIPT.get("worker"):
        subprocess.Popen(["sleep", "600"])
    if SCRIPT.get("flood"):
        threading.Thread(target=flood, daemon=True).start()
    if SCRIPT.get("on_start") == "hang":
        time.sleep(600)
    if SCRIPT.get("on_start") == "end":
        end()
    port = os.environ.get("PUBLISHED_PORT") or sys.argv[sys.argv.index("--port") + 1]
    server = PacedServer(SCRIPT.get("pace", 3000), fault=fault, port=int(port), key=key)
    server.pages |= {"/health": "", "/props": json.dumps({"total_slots": 4})}
    return server.serve_forever()


main()
