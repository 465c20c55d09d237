name: nightly-sycl
description: Is llama.cpp's master safe on Arc with SYCL, and if not, which commit broke it?

# To be told, add `notify: NAME`. `arcfleet targets` lists the names.
track: {every: 1 day}

engine:
  git: ggml-org/llama.cpp
  ref: master
  backend: sycl
  cmake: {GGML_SYCL_F16: ON}
# With no `rigs` it runs on each kind of hardware, so the model fits the smallest card.
model: hf://unsloth/Qwen3-4B-GGUF:Q4_K_M
args: {ngl: 99, ctx-size: 8192, parallel: 1}

measure:
  - serve: {streams: 1, prompt_tokens: 2048, max_tokens: 256}
compare: {metric: [decode_tps@1, prefill_tps@1]}
