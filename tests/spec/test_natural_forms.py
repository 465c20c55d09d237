"""Job files take what people have at hand, and say what to write where they cannot."""

import pytest
from click.testing import CliRunner

from arcfleet.main import main
from arcfleet_agent.policy.folders import locate
from arcfleet_proto.outcomes import TrialEnded
from tests.spec.helpers import HEAD, args_of, plan_of, refusal

NO_MODEL = "name: job\nengine: {release: b9222}\n"
NO_ENGINE = "name: job\nmodel: local:m.gguf\n"
PULL = "https://github.com/org/engine/pull"


def test_args_as_one_string_override_flag_by_flag():
    plan = plan_of(r"""
        args: |
          -ngl 99 --ctx-size=8192 \
          --no-mmap -ot 'a b=CPU'
          -ot c=CPU --seed -1
        variants:
          plain: {}
          small: {args: -c 512 --mmap}
    """)
    both = {"ngl": "99", "ot": "a b=CPU,c=CPU", "seed": "-1"}
    assert args_of(plan.variants[0]) == both | {"ctx-size": "8192", "no-mmap": True}
    assert args_of(plan.variants[1]) == both | {"c": "512", "mmap": True}


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("org/repo:Q4_K_M", "hf://org/repo:Q4_K_M"),
        ("org/repo", "hf://org/repo"),
        ("hf.co/org/repo:Q8_0", "hf://org/repo:Q8_0"),
        ("https://huggingface.co/org/repo/tree/main", "hf://org/repo"),
        ("https://huggingface.co/org/repo/blob/v2/sub/a%2Bb.gguf", "hf://org/repo@v2/sub/a+b.gguf"),
        ("https://huggingface.co/org/repo/resolve/main/a.gguf?download=1", "hf://org/repo/a.gguf"),
        ("https://huggingface.co/org/repo?show_file_info=a.gguf", "hf://org/repo/a.gguf"),
    ],
)
def test_a_model_is_named_as_elsewhere(written, meant):
    assert plan_of(f"model: {written}", NO_MODEL) == plan_of(f"model: {meant}", NO_MODEL)


@pytest.mark.parametrize(
    "engine",
    [f"{PULL}/12", f"{{git: {PULL}/12/files}}", f"{{pr: [{PULL}/12]}}", "{pr: org/engine#12}"],
)
def test_a_pull_request_is_named_by_its_address(engine):
    meant = plan_of("engine: {git: org/engine, pr: 12}", NO_ENGINE)
    assert plan_of(f"engine: {engine}", NO_ENGINE) == meant


def test_rigs_are_all_or_bare_cards():
    assert plan_of("rigs: all") == plan_of("rigs: {count: all}")
    assert plan_of("rigs: [B60, B70]") == plan_of("rigs: [{gpu: B60}, {gpu: B70}]")


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("variants: {a: {ngl: 99}}", "line 4: unknown key 'ngl'; a flag goes under `args`"),
        ("variants: {a: {--flash-attn: on}}", "`args: {flash-attn: VALUE}`"),
        ("variants: {a: {GGML_X: 1}}", "`env: {GGML_X: VALUE}`"),
        ("variants: {a: {engine: {path: /opt/x}}}", "`engine: {local: mine}`"),
        ("variants: {a: {url: 'http://127.0.0.1:1'}}", "url: ...}`"),
        ("path: /models/m.gguf", "`model: local:NAME`"),
        ("draft_model: {path: /models/m.gguf}", "`model: local:NAME`"),
        ("draft_model: models/m.gguf", "`model: local:NAME`"),
        ("draft_model: ../m", "`model: local:NAME`"),
        ("draft_model: https://huggingface.co/o/r/blob/main/%2E%2E/m.gguf", "no model's address"),
        ("args: -ngl 99 | tee log", "line 4: args: it holds a pipe"),
        ("args: ngl 99", "'ngl' belongs to no flag"),
        (f"variants: {{a: {{engine: {{git: me/fork, pr: {PULL}/1}}}}}}", "org/engine and me/fork"),
    ],
)
def test_a_natural_mistake_says_what_to_write(text, advice):
    assert advice in refusal(text)


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["run", "m.gguf"], "arcfleet compare 'llama-server -m m.gguf'"),
        (["run", "b390-tuning.yaml"], "the example of that name is /"),
        (["submit", "llama-server -m m.gguf"], "give it to `arcfleet compare`"),
        (["validate", "Job.YAML"], "did you mean job.yaml?"),
        (["comapre"], "Did you mean 'compare'?"),
        (["submit", "-"], "-, line 4: unknown key 'nmae'"),
    ],
)
def test_a_slip_in_a_command_says_what_to_write(words, advice, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "job.yaml").write_text(HEAD)
    done = CliRunner().invoke(main, words, input=HEAD + "nmae: x", catch_exceptions=False)
    assert (done.exit_code, advice in done.stderr) == (2, True), done.output


def test_a_local_name_in_the_wrong_case_is_spelt_out(tmp_path):
    (tmp_path / "Qwen-Q4_K_M.gguf").touch()
    with pytest.raises(TrialEnded, match=r"did you mean local:Qwen-Q4_K_M\.gguf"):
        locate("qwen-q4_k_m.gguf", [tmp_path], "model_dirs")
    for guess in ("qwen-q4_k_s.gguf", "**.gguf"):
        with pytest.raises(TrialEnded, match="would offer it"):
            locate(guess, [tmp_path], "model_dirs")
