import hashlib
import json
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from arcfleet_agent.fetch.cache import DownloadLimits
from arcfleet_agent.fetch.offer import offer
from arcfleet_proto import artifacts
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.v1.trial_pb2 import Config
from tests.fetch.conftest import ending, output_of

SIZE = 100_000


def weights(seed=0):
    return random.Random(seed).randbytes(SIZE)


def published(hub, seed=0):
    return hub.add(f"unsloth/m{seed}", {"m.gguf": weights(seed)})


def cached(rig, *models):
    keys = offer(rig.policy, rig.cache).cached
    return [artifacts.key(model) in keys for model in models]


def test_a_model_is_downloaded_once_and_known_by_its_sha256(rig, hub):
    model = published(hub)
    first, second = rig.model(model), rig.model(model)
    assert first == second
    assert first.path.read_bytes() == weights()
    assert first.hash == hashlib.sha256(weights()).hexdigest()
    assert hub.requests == [("m.gguf", None)]
    assert ("download", "m.gguf", SIZE, SIZE) in rig.progress
    assert model.revision in first.recipe[0]
    assert first.recipe_path == "models/unsloth/m0/m.gguf"


def test_a_split_model_starts_at_its_first_part_and_a_folder_is_whole(rig, hub):
    parts = {f"Q4/m-0000{n}-of-00002.gguf": weights(n) for n in (1, 2)}
    split = rig.model(hub.add("unsloth/split", parts))
    assert split.path.name == "m-00001-of-00002.gguf"
    assert split.path.with_name("m-00002-of-00002.gguf").read_bytes() == weights(2)
    folder = rig.model(hub.add("Qwen/folder", {"config.json": b"{}", "empty": b""}))
    assert sorted(os.listdir(folder.path)) == ["config.json", "empty"]


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        (["cut"] * 4, [None, "bytes=50000-", "bytes=75000-", "bytes=87500-", "bytes=93750-"]),
        (["cut", "whole"], [None, "bytes=50000-"]),
        (["cut", "redirect"], [None, "bytes=50000-", "bytes=50000-"]),
        (["corrupt"], [None, None]),
        ([503, 429], [None, None, None]),
    ],
)
def test_a_download_gets_over_faults(rig, hub, faults, ranges):
    hub.faults = list(faults)
    assert rig.model(published(hub)).path.read_bytes() == weights()
    assert [asked for _, asked in hub.requests] == ranges


@pytest.mark.parametrize(
    ("faults", "outcome", "words"),
    [
        (["corrupt"] * 2, Outcome.RIG_ERROR, "is corrupt"),
        (["stall"] * 3, Outcome.RIG_ERROR, "stalled"),
        ([500] * 3, Outcome.RIG_ERROR, "answered 500"),
        (["endless"], Outcome.RIG_ERROR, "larger than its pinned"),
        ([401], Outcome.SKIPPED, "hf auth login"),
    ],
)
def test_a_failed_download_says_why_and_a_later_one_works(rig, hub, faults, outcome, words):
    model, hub.faults = published(hub), list(faults)
    if "stall" in faults:
        # The hub never sends, so the limit is reached however fast the machine is.
        rig.limits = rig.limits._replace(silence=0.1)
    ended = ending(rig.model, model)
    assert (ended.outcome, words in ended.cause) == (outcome, True), ended.cause
    assert cached(rig, model) == [False]
    hub.faults, rig.limits = [], DownloadLimits()
    assert rig.model(model).path.read_bytes() == weights()


def test_a_later_trial_resumes_what_an_earlier_one_left(rig, hub):
    model, hub.faults = published(hub), ["cut", 500, 500, 500]
    assert ending(rig.model, model).outcome == Outcome.RIG_ERROR
    assert rig.model(model).path.read_bytes() == weights()
    assert hub.requests[-1] == ("m.gguf", "bytes=50000-")


def test_a_huge_file_comes_in_pieces(rig, hub):
    rig.limits = DownloadLimits(request_size=60_000)
    assert rig.model(published(hub)).path.read_bytes() == weights()
    assert [asked for _, asked in hub.requests] == ["bytes=0-59999", "bytes=60000-"]


def test_a_file_that_came_without_a_hash_is_held_to_one_that_comes_later(rig, hub):
    files, hub.faults = {"tokenizer.json": weights()}, ["corrupt"]
    unhashed = hub.add("Qwen/m", files)
    unhashed.files[0].sha256 = ""
    assert (rig.model(unhashed).path / "tokenizer.json").read_bytes() != weights()
    assert (rig.model(hub.add("Qwen/m", files)).path / "tokenizer.json").read_bytes() == weights()


def test_a_cached_file_that_was_damaged_is_fetched_again(rig, hub):
    model = published(hub)
    path = rig.model(model).path
    path.write_bytes(weights(1))
    os.utime(path, (1, 1))
    assert rig.model(model).path.read_bytes() == weights()


def test_a_new_revision_does_not_download_the_same_weights_again(rig, hub):
    old = rig.model(hub.add("Qwen/m", {"config.json": b"{}", "w.safetensors": weights()}))
    new = rig.model(hub.add("Qwen/m", {"config.json": b"{ }", "w.safetensors": weights()}))
    assert [path for path, _ in hub.requests] == ["config.json", "w.safetensors", "config.json"]
    assert old.hash != new.hash


def test_agents_that_share_a_cache_download_once(rig, hub):
    model = published(hub)
    with ThreadPoolExecutor(4) as pool:
        assert len({found.hash for found in pool.map(rig.model, [model] * 4)}) == 1
    assert len(hub.requests) == 1


def owners_blob(tmp_path, model, data):
    blob = tmp_path / "owners-hub" / "models--unsloth--m0" / "blobs" / model.files[0].sha256
    blob.parent.mkdir(parents=True)
    blob.write_bytes(data)
    return blob


def test_the_owners_copy_is_used_costs_no_quota_and_is_never_evicted(rig, hub, tmp_path, sandbox):
    model = published(hub)
    blob = owners_blob(tmp_path, model, weights())
    rig.allow(disk=SIZE // 2)
    found = rig.model(model)
    assert hub.requests == []
    assert output_of(["sha256sum", found.path], reads=found.reads).startswith(found.hash)
    rig.allow(disk=SIZE + 100)
    rig.model(published(hub, 1))
    assert cached(rig, model) == [False]
    assert blob.read_bytes() == weights()


def test_an_owners_copy_that_is_damaged_is_left_alone(rig, hub, tmp_path):
    model = published(hub)
    blob = owners_blob(tmp_path, model, weights(1))
    assert rig.model(model).path.read_bytes() == weights()
    assert blob.read_bytes() == weights(1)


def test_the_quota_evicts_what_was_used_longest_ago(rig, hub):
    rig.allow(disk=int(2.5 * SIZE))
    a, b, c = (published(hub, seed) for seed in range(3))
    rig.model(a), rig.model(b)
    for lock in rig.cache.glob("locks/*"):
        os.utime(lock, (1, 1))
    rig.model(a), rig.model(c)
    assert cached(rig, a, b, c) == [True, False, True]


def test_what_the_round_or_another_agent_needs_is_not_evicted(rig, hub):
    rig.allow(disk=int(3.5 * SIZE))
    in_use, in_round, idle, new = (published(hub, seed) for seed in range(4))
    with rig.fetcher() as other_agent:
        other_agent.model(in_use)
        rig.model(in_round), rig.model(idle)
        rig.model(new, keep=[Config(draft_model=in_round)])
    assert cached(rig, in_use, in_round, idle, new) == [True, True, False, True]


def test_a_model_beyond_the_quota_is_skipped_and_evicts_nothing(rig, hub):
    rig.allow(disk=int(1.5 * SIZE))
    small = published(hub)
    rig.model(small)
    ended = ending(rig.model, hub.add("unsloth/big", {"m.gguf": weights() * 2}))
    assert (ended.outcome, "`disk:`" in ended.cause) == (Outcome.SKIPPED, True)
    assert cached(rig, small) == [True]


ON_A_SMALL_DISK = """
import json, sys
from contextlib import suppress
from pathlib import Path
from arcfleet_agent.fetch.fetcher import Fetcher
from arcfleet_agent.policy.rules import Policy
from arcfleet_proto.outcomes import TrialEnded
from arcfleet_proto.v1.trial_pb2 import Model

disk, model = Path(sys.argv[1]), Model.FromString(bytes.fromhex(sys.argv[2]))

def fill(*_):
    with suppress(OSError):
        (disk / "filler").write_bytes(bytes(8 << 20))

def fetch(progress=lambda *_: None):
    try:
        with Fetcher(Policy(), disk / "cache", progress, lambda _: None) as fetcher:
            return ["ok", fetcher.model(model).hash]
    except TrialEnded as ended:
        return [ended.outcome, ended.cause]

fill()
full_before = fetch()
(disk / "filler").unlink()
full_midway = fetch(fill)
(disk / "filler").unlink()
print(json.dumps([full_before, full_midway, fetch()]))
"""


@pytest.mark.slow
def test_a_full_disk_is_the_rigs_error_and_passes(hub, tmp_path, sandbox):
    model = hub.add("unsloth/m", {"m.gguf": weights() * 20})
    (tmp_path / "disk").mkdir()
    mount = 'mount -t tmpfs -o size=4m none "$0" && exec "$@"'
    argv = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, tmp_path / "disk"]
    argv += [sys.executable, "-c", ON_A_SMALL_DISK, tmp_path / "disk"]
    argv.append(model.SerializeToString().hex())
    env = hub.env | {"PATH": os.environ["PATH"], "HF_HOME": str(tmp_path / "hf")}
    *failures, last = json.loads(subprocess.check_output(argv, env=env))
    for outcome, cause in failures:
        assert (outcome, "disk under the cache is full" in cause) == ("rig_error", True), cause
    assert last == ["ok", model.files[0].sha256]
