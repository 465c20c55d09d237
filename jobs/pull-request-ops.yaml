# arcfleet pr NUMBER jobs/pull-request-ops.yaml
name: pull-request-ops
description: Does this pull request break a matrix kernel on any kind of card?

# With no `rigs`, it runs on one rig of each kind of hardware.
engine:
  type: llama.cpp
  git: ggml-org/llama.cpp
  backend: sycl

measure:
  - ops: {only: [MUL_MAT, MUL_MAT_ID]}
