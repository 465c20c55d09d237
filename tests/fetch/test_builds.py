import shutil
import subprocess
import time

import pytest

from arcfleet_agent.engines.llama_cpp import builds
from arcfleet_agent.engines.llama_cpp.builds import telling_line
from arcfleet_proto.outcomes import Outcome
from arcfleet_proto.v1.trial_pb2 import PullRequest
from tests.fetch.conftest import ending, says
from tests.support.repository import CMAKE, Repository, library, main

slow = pytest.mark.slow


@pytest.fixture
def repository(tmp_path, monkeypatch, sandbox):
    if not all(map(shutil.which, ("git", "cmake", "cc", "c++"))):
        pytest.skip("needs a compiler: sudo apt install git cmake g++ make")
    repository = Repository(tmp_path / "github")
    for name, value in repository.env.items():
        monkeypatch.setenv(name, value)
    return repository


def builds_so_far(rig):
    return sum("Configuring" in line and "..." not in line for line in rig.log)


@slow
def test_a_commit_is_built_once_for_each_set_of_options(rig, repository):
    plain = rig.engine(repository.engine())
    assert says(plain) == says(plain, "llama-bench") == "hello one\n"
    assert plain.facts["commit"] == repository.first
    assert plain.facts["compiler"]
    assert any(phase == "build" and done == total > 0 for phase, _, done, total in rig.progress)

    native = rig.engine(repository.engine(cmake={"GGML_NATIVE": "ON"}))
    assert says(native) == "hello native one\n"
    assert native.hash != plain.hash

    shutil.rmtree(repository.path)
    assert rig.engine(repository.engine()) == plain
    assert builds_so_far(rig) == 2


@slow
def test_pull_requests_are_merged_and_the_recipe_builds_the_same(rig, repository, tmp_path):
    greeting = repository.pull(1, {"main.c": main("merged")})
    word = repository.pull(12, {"ggml.c": library("pinned")})
    repository.pull(12, {"ggml.c": library("pushed later")}, onto=word.commit)
    base = repository.commit({"README": "moved on"})
    built = rig.engine(repository.engine(base, pull_requests=[greeting, word]))
    assert says(built) == "merged pinned\n"

    script = "\n".join(["set -e", *built.recipe]).replace("-j 4", "-j 1")
    env = repository.env | {"PATH": "/usr/local/bin:/usr/bin:/bin", "EMAIL": "test@localhost"}
    env |= {"GIT_AUTHOR_NAME": "test", "GIT_COMMITTER_NAME": "test"}
    subprocess.run(["bash", "-c", script], cwd=tmp_path, env=env, check=True, capture_output=True)
    by_hand = subprocess.check_output([tmp_path / built.recipe_bin / "llama-server"])
    assert by_hand == b"merged pinned\n"


def test_a_conflict_is_a_failed_build(rig, repository):
    pull = repository.pull(7, {"ggml.c": library("theirs")})
    base = repository.commit({"ggml.c": library("ours")})
    ended = ending(rig.engine, repository.engine(base, pull_requests=[pull]))
    assert ended.outcome == Outcome.BUILD_FAILED
    assert "pull request 7" in ended.cause
    assert ended.evidence == "CONFLICT (content): Merge conflict in ggml.c"


@slow
def test_a_compile_error_gives_its_line_and_is_remembered_for_a_while(rig, repository, monkeypatch):
    engine = repository.engine(repository.commit({"ggml.c": "const char *word = missing;\n"}))
    first, again = ending(rig.engine, engine), ending(rig.engine, engine)
    assert first.outcome == again.outcome == Outcome.BUILD_FAILED
    assert first.evidence == again.evidence
    assert first.evidence.startswith("ggml.c:1:20: error: ")
    assert builds_so_far(rig) == 1
    later = time.time() + builds.FAILURE_KEPT
    monkeypatch.setattr(time, "time", lambda: later)
    ending(rig.engine, engine)
    assert builds_so_far(rig) == 2


def test_an_unreachable_repository_is_the_rigs_error_and_is_tried_again(rig, repository):
    pull = repository.pull(7, {"ggml.c": library("theirs")})
    engine = repository.engine(repository.commit({"ggml.c": library("ours")}), pull_requests=[pull])
    away = repository.path.rename(repository.path.with_name("away"))
    assert ending(rig.engine, engine).outcome == Outcome.RIG_ERROR
    away.rename(repository.path)
    assert "does not merge" in ending(rig.engine, engine).cause


def test_only_the_repositorys_own_commits_and_the_pinned_pull_are_built(rig, repository):
    forks = repository.commit({"main.c": main("fork")}, to="refs/forks/stranger")
    pull = repository.pull(3, {"main.c": main("pull")})
    for engine, words in [
        (repository.engine(forks), "on no branch or tag"),
        (repository.engine(pull_requests=[PullRequest(number=3, commit=forks)]), "not in pull"),
        (
            repository.engine(pull_requests=[PullRequest(number=4, commit=pull.commit)]),
            "not in pull",
        ),
        # By now the pull request's commit is in the rig's copy of the repository.
        (repository.engine(pull.commit), "on no branch or tag"),
    ]:
        ended = ending(rig.engine, engine)
        assert (ended.outcome, words in ended.cause) == (Outcome.SKIPPED, True), ended.cause
    assert builds_so_far(rig) == 0


@slow
def test_a_build_cannot_reach_the_owners_files_even_through_what_it_leaves(
    rig, repository, owner_home
):
    diary = owner_home / "diary.txt"
    prying = f"""
execute_process(COMMAND cat {diary})
execute_process(COMMAND touch {owner_home}/planted)
file(MAKE_DIRECTORY ${{CMAKE_BINARY_DIR}}/bin)
file(CREATE_LINK {diary} ${{CMAKE_BINARY_DIR}}/bin/libggml-diary.so SYMBOLIC)
"""
    pull = repository.pull(1, {"CMakeLists.txt": CMAKE + prying})
    built = rig.engine(repository.engine(pull_requests=[pull]))
    assert "diary.txt: No such file" in "".join(rig.log)
    assert [path.name for path in owner_home.iterdir()] == ["diary.txt"]
    assert not (built.bin / "libggml-diary.so").exists()


@slow
def test_sycl_is_built_with_the_owners_toolchain_and_again_after_an_upgrade(
    rig, repository, owner_home
):
    oneapi = owner_home / "oneapi"
    engine = repository.engine(backend="sycl")

    def install(version):
        folder = oneapi / "compiler" / version / "bin"
        folder.mkdir(parents=True)
        for name in ("icx", "icpx"):
            text = f'#!/bin/sh\n[ "$1" = --version ] && echo stand-in {version} || exec cc "$@"\n'
            (folder / name).write_text(text)
            (folder / name).chmod(0o755)

    install("2025.3")
    (oneapi / "setvars.sh").write_text(
        f'echo ":: initializing"\nexport CMPLR_ROOT=$(ls -d {oneapi}/compiler/* | tail -1)\n'
        "export PATH=$CMPLR_ROOT/bin:$PATH\n"
    )
    rig.allow(toolchains={"sycl": oneapi / "setvars.sh"})
    old = rig.engine(engine)
    install("2026.1")
    new = rig.engine(engine)
    assert [built.facts["compiler"] for built in (old, new)] == [
        "stand-in 2025.3",
        "stand-in 2026.1",
    ]
    assert old.bin != new.bin
    assert new.env["CMPLR_ROOT"].endswith("2026.1")
    assert says(new) == "hello one\n"


def test_a_missing_compiler_skips_and_a_broken_toolchain_is_the_rigs_error(
    rig, repository, tmp_path
):
    script = tmp_path / "setvars.sh"
    script.write_text("echo 'no compilers found' >&2; return 3")
    rig.allow(toolchains={"sycl": script})
    ended = ending(rig.engine, repository.engine(backend="sycl"))
    assert (ended.outcome, ended.evidence) == (Outcome.RIG_ERROR, "no compilers found")
    script.write_text(f"export PATH={tmp_path}:/usr/bin")
    ended = ending(rig.engine, repository.engine(backend="sycl"))
    assert (ended.outcome, "lacks icpx" in ended.cause) == (Outcome.SKIPPED, True)


@pytest.mark.parametrize(
    ("log", "line"),
    [
        ("[1/9] error.cpp\na.cpp:3:1: error: no\nFAILED: a.o", "a.cpp:3:1: error: no"),
        ("x.o: undefined reference to `f'\nicpx: error: linker command failed", "x.o: undefined"),
        ("CMake Error at a.txt:9 (message):\n  oneMKL not found\n-- done", "(message): oneMKL not"),
        ("ninja: build stopped", "ninja: build stopped"),
    ],
)
def test_the_line_that_matters(log, line):
    assert line in telling_line(log.splitlines())
