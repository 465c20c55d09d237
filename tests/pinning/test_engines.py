import json
from functools import partial

import pytest
from click.testing import CliRunner

from arcfleet.main import main
from arcfleet_controller.pinning.releases import published
from arcfleet_proto.errors import BadInput, Unreachable
from tests.analysis.making import ok, run_job

DIGEST = "sha256:" + "3" * 64


def job(engine, rest=""):
    return f"name: job\nengine: {engine}\nmodel: local:m\n{rest}"


def engines(plan):
    return [variant.configs[0].engine for variant in plan.variants]


@pytest.fixture
def channel(tmp_path):
    builds = [("999", "cpu_0"), ("1000", "cpu_0"), ("1000", "cpu_1"), ("1200", "cpu_0")]
    packages = {
        f"llama.cpp-{version}-{build}.conda": {
            "name": "llama.cpp",
            "version": version,
            "build": build,
            "build_number": 0,
            "depends": [],
        }
        for version, build in [*builds, ("1300", "cuda_0")]
    }
    index = tmp_path / "channel" / "linux-64" / "repodata.json"
    index.parent.mkdir(parents=True)
    index.write_text(json.dumps({"packages": {}, "packages.conda": packages}))
    return index


@pytest.mark.parametrize(
    "text",
    [
        job("{type: llama.cpp}", "args: {fa: on, a: 'true', b: 0.10}\n"),
        job("{release: latest}", "description: |\n  no final newline"),
        job("{release: latest}", "...\n"),
        job("{release: latest}", "Pinned: {images: {}}\n"),
        "\ufeff" + job("{release: latest}").replace("\n", "\r\n"),
        "  " + job("{release: latest}").replace("\n", "\n  "),
        job("{release: latest}", "variants: {a: &a {args: {t: 1, x: }}, b: *a}"),
        '{"name": "é", "engine": {"type": "llama.cpp"}, "model": "local:m", "args": {"a": null}}\n',
    ],
    ids=["plain", "unended", "ended", "pinned", "windows", "indented", "aliases", "json"],
)
def test_the_latest_release_is_pinned_in_a_file_of_any_layout(pinned, channel, text):
    plan = pinned(text)
    assert engines(plan)[0].release == "b1200"
    channel.unlink()
    again = pinned(plan.pinned_source)
    again.pinned_source = plan.pinned_source
    assert again == plan


def test_the_demos_release_needs_no_network(pinned, server):
    server.answer = lambda _: (400, {}, "")
    pinned = partial(pinned, channel=f"{server.url}/channel")
    text = job("{release: b9222}")
    assert (pinned(text).pinned_source, server.asked) == (text, [])
    with pytest.raises(Unreachable, match="cannot list"):
        pinned(job("{release: latest}"))


def test_bisect_over_releases(pinned, channel):
    def bisect(old, new):
        return pinned(job("{type: llama.cpp}", f"bisect: {{old: {old}, new: {new}, watch: hung}}"))

    assert [engine.release for engine in engines(bisect(999, "latest"))] == [
        "b999",
        "b1000",
        "b1200",
    ]
    with pytest.raises(BadInput, match="the nearest are b1200, b1000"):
        bisect("b999", "b1199")
    with pytest.raises(BadInput, match="later than"):
        bisect("b1200", "b999")


@pytest.fixture
def registry(server, monkeypatch):
    def answer(request):
        if request.path.startswith("/token?"):
            return 200, {}, {"token": "anyone"} if "scope=repository" in request.path else {}
        if request.headers["Authorization"] != "Bearer anyone":
            challenge = f'Bearer realm="{server.url}/token",scope="repository:x:pull"'
            return 401, {"WWW-Authenticate": challenge}, {}
        if request.path in ("/v2/intel/vllm/manifests/0.26.0", "/v2/library/vllm/manifests/latest"):
            return 200, {"Docker-Content-Digest": DIGEST}, {}
        if request.path == "/v2/intel/vllm/tags/list":
            return 200, {}, {"tags": ["0.26.0", "nightly"]}
        return 404, {}, {}

    server.answer = answer
    monkeypatch.setenv("ARCFLEET_REGISTRY_MIRROR", server.url)
    return server


@pytest.mark.parametrize("image", ["intel/vllm:0.26.0", "docker.io/vllm", "HOST/intel/vllm:0.26.0"])
def test_a_tag_is_pinned_to_its_digest(pinned, registry, image):
    image = image.replace("HOST", registry.url.removeprefix("http://"))
    plan = pinned(job(f"{{image: '{image}'}}"))
    assert (engines(plan)[0].image, engines(plan)[0].image_digest) == (image, DIGEST)
    registry.asked.clear()
    assert pinned(plan.pinned_source).variants == plan.variants
    assert engines(pinned(job(f"{{image: '{image}@{DIGEST}'}}")))[0].image_digest == DIGEST
    assert registry.asked == []


def test_what_the_registry_lacks_is_bad_input_and_its_failure_is_not(pinned, registry):
    with pytest.raises(BadInput, match=r"did you mean '0\.26\.0'"):
        pinned(job("{image: 'intel/vllm:0.26'}"))
    with pytest.raises(BadInput, match=r"no public image intel/other$"):
        pinned(job("{image: intel/other}"))
    for status in (429, 200):
        registry.answer = lambda _, status=status: (status, {}, {})
        with pytest.raises(Unreachable):
            pinned(job("{image: vllm}"))


def publish(channel, *versions):
    index = json.loads(channel.read_text())
    record = next(iter(index["packages.conda"].values()))
    for version in versions:
        index["packages.conda"][f"llama.cpp-{version}-cpu_0.conda"] = record | {"version": version}
    channel.write_text(json.dumps(index))


@pytest.mark.parametrize("release", ["b1199", "b1300", "v1.0.0"])
def test_a_release_that_does_not_exist_is_refused_with_the_nearest(pinned, channel, release):
    with pytest.raises(BadInput, match=f"no llama.cpp {release}; the nearest are b1200, b1000"):
        pinned(job(f"{{release: {release}}}"))


def test_a_release_seen_before_needs_no_network_and_a_new_one_is_found(pinned, channel):
    pinned(job("{release: b1000}"))
    publish(channel, "1400")
    assert engines(pinned(job("{release: b1400}")))[0].release == "b1400"
    channel.write_text(json.dumps({"packages.conda": {}}))
    assert engines(pinned(job("{release: b1200}")))[0].release == "b1200"


def test_an_exact_release_is_accepted_while_conda_forge_cannot_be_asked(pinned, channel):
    channel.write_text("a captive portal")
    assert engines(pinned(job("{release: b1199}")))[0].release == "b1199"


def test_versions_come_after_build_numbers(pinned, channel):
    publish(channel, "0.0.998", "0.10.0", "0.9.0", "1!1.0.0")
    for written in ("v1.0.0", "1.0.0", "V1.0.0", "latest"):
        assert engines(pinned(job(f"{{release: {written}}}")))[0].release == "v1.0.0"
    plan = pinned(job("{type: llama.cpp}", "bisect: {old: b1200, new: v1.0.0, watch: hung}"))
    assert [each.release for each in engines(plan)] == ["b1200", "v0.9.0", "v0.10.0", "v1.0.0"]
    with pytest.raises(BadInput, match=r"nearest are v0\.10\.0, v0\.9\.0"):
        pinned(job("{release: v0.11.0}"))


def test_previous_is_the_release_before_the_latest_and_stays_pinned(pinned, channel):
    text = job("{type: llama.cpp}", "matrix: {engine.release: [Previous, latest]}\n")
    plan = pinned(text)
    publish(channel, "1400")

    def pair(text):
        return [engine.release for engine in engines(pinned(text))]

    assert pair(plan.pinned_source) == ["b1000", "b1200"]
    assert pair(text) == ["b1200", "b1400"]
    assert pair(text + "pinned: {latest: b1000}") == ["b999", "b1000"]
    with pytest.raises(BadInput, match="before b999"):
        pair(text + "pinned: {latest: b999}")
    search = "bisect: {old: previous, new: latest, watch: hung}"
    assert pair(job("{type: llama.cpp}", search)) == ["b1200", "b1400"]


def test_the_releases_are_listed_newest_first(channel, tmp_path, monkeypatch):
    listing = partial(published, channel=channel.parents[1].as_uri())
    monkeypatch.setattr("arcfleet.commands.releases.published", listing)

    def run(*words):
        env = {"ARCFLEET_CACHE": str(tmp_path / "cache")}
        return CliRunner().invoke(main, ["releases", *words], env=env)

    assert run().stdout == "RELEASE  ALIAS\nb1200    latest\nb1000    previous\nb999\n"
    assert json.loads(run("--format", "json", "--limit", "1").stdout) == [
        {"release": "b1200", "alias": "latest"}
    ]
    channel.write_text("a captive portal")
    assert (run().exit_code, "cannot list" in run().stderr) == (3, True)


@pytest.mark.parametrize(
    ("sweep", "when_written", "when_run"),
    [
        ("variants: {a: {}, b: {engine: {release: 1200}}}", True, True),
        ("variants: {a: {args: {t: 1}}, b: {args: {threads: 1}}}", True, True),
        ("matrix: {engine.release: [b1200, latest]}", False, True),
        ("matrix: {engine: [{local: mine}, {local: copy}]}", False, True),
        ("matrix: {engine: [{local: mine}, {local: other}]}", False, False),
        ("matrix: {engine.release: [previous, latest]}", False, False),
        ("matrix: {args.t: [1, 2]}", False, False),
        ("matrix: {env.GGML_VK_DISABLE_F16: [0, 1]}", False, False),
    ],
)
def test_comparing_a_build_with_itself_gets_a_note(pinned, channel, sweep, when_written, when_run):
    text = job("{release: b1200}", sweep)
    notes = CliRunner().invoke(main, ["validate", "-"], input=text).stderr
    report = run_job(
        pinned(text), lambda _, name, __: ok(hashes={"engine": "2" if "other" in name else "1"})
    )
    assert ("compared with itself" in notes) == when_written
    assert ("compared with itself" in "".join(report.caveats)) == when_run


@pytest.mark.parametrize(
    "sweep", ["engine.ref: [a, b]", "engine.pr: [1, 2]", "model: [o/m:Q4_0, o/m:Q8_0]"]
)
def test_names_that_are_not_yet_pinned_are_not_taken_for_the_same(sweep):
    text = job("{git: o/r}", f"matrix: {{{sweep}}}")
    done = CliRunner().invoke(main, ["validate", "-"], input=text)
    assert (done.exit_code, done.stderr) == (0, "")
