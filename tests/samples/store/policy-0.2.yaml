# What this machine offers to arcfleet. Only the agent on this machine reads this file, and edits
# apply without a restart. While the file has a mistake in it, no work is accepted.

# `all` means Intel's cards. An NVIDIA card is offered only if its address is listed.
gpus: ['0000:03:00.0', '0000:41:00.0']                 # or PCI addresses, such as ["0000:03:00.0"]; [] offers the CPU only
cpus: all                 # or how many, such as 4; or which, such as [0-3, 8]
keep_free_ram: 2 GiB      # a trial that would leave less is skipped or stopped
disk: 100 GiB             # for what arcfleet downloads and builds; your own files are never evicted
sandbox: true             # engines and builds get no network and no home folder
labels: []                # words by which a job can ask for this rig

when:
  hours: any              # or "22:00-08:00", in local time
  on_battery: false
  while_busy: false       # while other programs keep the machine busy

allow:
  models: [ggml-org/*, unsloth/*, Qwen/*, HuggingFaceTB/*]
  repos: [ggml-org/llama.cpp]   # commits on its own branches and tags
  pull_requests: false    # anyone can open one, so this runs strangers' code, in the sandbox
  images: []              # vLLM images, such as intel/llm-scaler-vllm; they run outside the sandbox
  ptrace: true            # SYS_PTRACE inside those containers, which vLLM on two cards may need
  privileged: false       # --privileged for those images, which gives them this machine
  args: []                # flags beyond the shipped allow-list
  env: []                 # environment variables, likewise
  cmake: []               # CMake options, likewise

# Folders in which a job's `local:NAME` is looked up. Tasks run in containers with network access.
# model_dirs: [~/models]
# task_dirs: [~/harbor-tasks]

# Scripts that set up a backend's compiler and libraries.
# toolchains: {sycl: /opt/intel/oneapi/setvars.sh}

# Your own installations and running servers, which a job asks for with `engine: {local: NAME}`.
# engines:
#   my-sycl: {type: llama.cpp, path: ~/llama.cpp/build/bin, backend: sycl}
#   live: {type: openai, url: "http://127.0.0.1:8081/v1"}
toolchains: {cuda: /opt/cuda/env.sh}
engines:
  my-cuda: {type: llama.cpp, path: /opt/llama.cpp, backend: cuda}
