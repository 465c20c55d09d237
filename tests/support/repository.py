"""A tiny repository with llama.cpp's targets, for real git and real CMake to work on."""

import os
import subprocess

from arcfleet_proto.v1.trial_pb2 import Engine, PullRequest

NAME = "ggml-org/llama.cpp"
CMAKE = """\
cmake_minimum_required(VERSION 3.14)
project(tiny C)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_library(ggml SHARED ggml.c)
if(GGML_NATIVE)
  target_compile_definitions(ggml PRIVATE NATIVE)
endif()
foreach(tool llama-server llama-bench)
  add_executable(${tool} main.c)
  target_link_libraries(${tool} ggml)
endforeach()
"""


def library(word):
    return f"""\
#ifdef NATIVE
const char *word = "native {word}";
#else
const char *word = "{word}";
#endif
"""


def main(greeting):
    """The programs print the greeting, then the library's word."""
    return f"""\
#include <stdio.h>
extern const char *word;
int main(void) {{ printf("{greeting} %s\\n", word); return 0; }}
"""


def github_at(address):
    """The environment that sends git there for everything on GitHub."""
    return {
        "GIT_CONFIG_COUNT": "1",
        "GIT_CONFIG_KEY_0": f"url.{address}/.insteadOf",
        "GIT_CONFIG_VALUE_0": "https://github.com/",
    }


class Repository:
    """Stands in for GitHub wherever `env` is set: nothing else there can be reached."""

    def __init__(self, folder):
        self.path = folder / NAME
        self.path.mkdir(parents=True)
        self.env = github_at(folder.as_uri())
        self.git("init", "--initial-branch", "master")
        self.git("config", "uploadpack.allowAnySHA1InWant", "true")
        files = {"CMakeLists.txt": CMAKE, "ggml.c": library("one"), "main.c": main("hello")}
        self.first = self._commit(files)

    def git(self, *arguments):
        identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
        argv = ["git", "-C", self.path, *identity, *arguments]
        env = {"PATH": os.environ["PATH"]}
        return subprocess.run(
            argv, env=env, check=True, capture_output=True, text=True
        ).stdout.strip()

    def commit(self, files, to="refs/heads/master", onto=None):
        self.git("checkout", "--detach", onto or self.first)
        commit = self._commit(files)
        self.git("update-ref", to, commit)
        return commit

    def pull(self, number, files, onto=None):
        return PullRequest(
            number=number, commit=self.commit(files, f"refs/pull/{number}/head", onto)
        )

    def engine(self, commit=None, **fields):
        fields = {"backend": "cpu"} | fields
        return Engine(type="llama.cpp", git=NAME, commit=commit or self.first, **fields)

    def _commit(self, files):
        for name, text in files.items():
            (self.path / name).write_text(text)
        self.git("add", ".")
        self.git("commit", "--message", f"Change {', '.join(files)}")
        return self.git("rev-parse", "HEAD")
