import pytest
from hypothesis import given
from hypothesis import strategies as st

from arcfleet_agent.scrub import Scrubber
from arcfleet_proto.v1.agent_pb2 import FromAgent
from arcfleet_proto.v1.rig_pb2 import Card, Offer, RigInfo
from arcfleet_proto.v1.trial_pb2 import Candidate, Recipe, Reply, Step, TaskResult, TrialResult


def scrubber(user="ingrid", host="attic-box", home="/home/ingrid"):
    return Scrubber(users=[user], hosts=[host], homes=[home], secrets=["opensesame-42", "k3y!", ""])


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("loading /home/ingrid/models/a.gguf", "loading ~/models/a.gguf"),
        ("-I/home/ingrid/include", "-I~/include"),
        ("/home/ingrid2/a /run/media/kim/disk", "/home/[user]/a /run/media/[user]/disk"),
        ("/tmp/pytest-of-ingrid/x Ingrid", "/tmp/pytest-of-[user]/x [user]"),
        ("\x1b[32mingrid@attic-box\x1b[0m", "\x1b[32m[user]@[host]\x1b[0m"),
        ("Linux ATTIC-BOX.lan 6.8", "Linux [host].lan 6.8"),
        ("key opensesame-42 or k3y!", "key [secret] or [secret]"),
        (f"hf_{'a' * 34} ghp_{'B' * 36}", "[secret] [secret]"),
        ("https://kim:hunter2@proxy:3128/", "https://[secret]@proxy:3128/"),
        ("Authorization: Bearer abcdef123456", "Authorization: Bearer [secret]"),
        ('{"api_key": "abcdef123456"}', '{"api_key": "[secret]"}'),
        ("--api-key abcdef123456 -c 4096", "--api-key [secret] -c 4096"),
        ("AWS_SECRET_ACCESS_KEY=abc/def+123", "AWS_SECRET_ACCESS_KEY=[secret]"),
        ("?X-Amz-Signature=0123456789ab&x=1", "?X-Amz-Signature=[secret]&x=1"),
    ],
)
def test_logs_lose_what_is_private(text, scrubbed):
    assert scrubber().text(text) == scrubbed


@pytest.mark.parametrize(
    "text",
    [
        "print_info: EOS token = 2 '<|im_end|>'",
        "tokenizer.ggml.eos_token_id u32 = 2, n_tokens = 12345678",
        "the root of the tree; vm.max_map_count; /usr/lib/root/x; /rootfs",
        "decode_tps@1 vllm/vllm@sha256:0123 task-abcdefghijklmnopqrstu",
    ],
)
def test_ordinary_lines_stay_as_they_are(text):
    assert scrubber("root", "vm", "/root").text(text) == text


def test_a_short_name_goes_only_as_a_word():
    text = "\x1b[1mdee\x1b[0m is deep in 12dee34"
    assert scrubber("dee").text(text) == "\x1b[1m[user]\x1b[0m is deep in 12dee34"


def test_common_names_go_where_their_place_gives_them_away():
    text = "root@vm:/root/models$ USER=root hostname: vm"
    expected = "[user]@[host]:~/models$ USER=[user] hostname: [host]"
    assert scrubber("root", "vm", "/root").text(text) == expected


@pytest.mark.parametrize(("user", "host"), [("root", "vm"), ("mark", "paris"), ("will", "desktop")])
def test_a_models_words_are_not_names(user, host):
    said = "The square root of 9 will mark a vm in paris on the desktop. token: something"
    step = Step(chosen=Candidate(token=f" {user}"))
    result = TrialResult(replies=[Reply(text=said, reasoning=said, steps=[step])])
    scrubber(user, host).message(result)
    assert result.replies[0] == Reply(text=said, reasoning=said, steps=[step])


def test_every_depth_of_a_message_is_covered():
    private = "attic-box /home/ingrid opensesame-42"
    result = TrialResult(
        cause=private,
        facts={"compiler": private},
        disturbances=[private],
        replies=[Reply(text=private, error=private)],
        tasks=[TaskResult(detail=private)],
        recipe=Recipe(fetch=[private], launch=private),
        rig=RigInfo(versions={"kernel": private}),
        metrics={"ttft@1": 0.5},
    )
    message = FromAgent(result=result)
    scrubber().message(message)
    assert str(message) == str(FromAgent(result=result)).replace(private, "[host] ~ [secret]")


def test_what_jobs_are_matched_against_survives_any_name():
    rig = RigInfo(gpus=[Card(name="B60")], labels=["b60"], offer=Offer(models=["crashed/*"]))
    result = TrialResult(trial_id="b60-1", outcome="crashed", rig=rig)
    before = str(result)
    scrubber("crashed", "b60").message(result)
    assert str(result) == before


@given(st.text(), st.sampled_from(["/home/ingrid", "attic-box", "opensesame-42"]), st.text())
def test_no_surroundings_hide_a_private_word(before, private, after):
    assert private.removeprefix("/home/") not in scrubber().text(before + private + after)


@pytest.mark.parametrize("unit", ["eyJ-", "://", "sk-", "token=", "/home/", "?a", "-----BEGIN "])
@pytest.mark.timeout(60)
def test_repetitive_text_does_not_make_a_pattern_crawl(unit):
    assert scrubber().text(unit * 300_000 + " ingrid").endswith(" [user]")
