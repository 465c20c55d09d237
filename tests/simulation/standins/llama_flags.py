"""Imitates the parsers in llama.cpp's common/arg.cpp and tools/llama-bench/llama-bench.cpp.

It knows fewer flags than they do, and refuses the rest as they refuse an unknown one.
"""

import re
import sys

_REMOVED = {
    "--draft-max": "--spec-draft-n-max or --spec-ngram-mod-n-max",
    "--draft-min": "--spec-draft-n-min or --spec-ngram-mod-n-min",
}
_CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q4_0", "q4_1", "iq4_nl", "q5_0", "q5_1")
_SWITCH = ("on", "enabled", "true", "1", "off", "disabled", "false", "0", "auto", "-1")


def _table(text):
    """Lines of `--name --alias ... =DEFAULT`; a flag with no default takes no value."""
    names, defaults = {}, {}
    for line in text.strip().splitlines():
        spellings, takes_value, default = (part.strip() for part in line.partition("="))
        name = spellings.split()[0].lstrip("-")
        names.update(dict.fromkeys(spellings.split(), name))
        defaults[name] = default if takes_value else False
    return names, defaults


_BOTH = """
--help -h
--list-devices
--verbose -v
--no-warmup
--offline
--model -m =
--threads -t =8
--batch-size -b =2048
--ubatch-size -ub =512
--cache-type-k -ctk =f16
--cache-type-v -ctv =f16
--n-gpu-layers --gpu-layers -ngl =99
--n-cpu-moe -ncmoe =0
--device -dev =auto
--split-mode -sm =layer
--override-tensor -ot =
--main-gpu -mg =0"""
SERVER = _table(
    _BOTH
    + """
--version
--no-webui --no-ui
--metrics
--jinja
--cpu-moe -cmoe
--no-kv-offload -nkvo
--host =127.0.0.1
--port =8080
--api-key =
--hf-repo -hf =
--alias -a =
--verbosity --log-verbosity -lv =3
--log-colors =auto
--cache-ram -cram =8192
--fit -fit =on
--seed -s =-1
--ctx-size -c =4096
--parallel -np =-1
--flash-attn -fa =auto
--rope-freq-base =0
--spec-type =none
--spec-draft-n-max =3
--spec-draft-device --device-draft -devd =auto
--spec-draft-model --model-draft -md =
"""
)
BENCH = _table(
    _BOTH
    + """
--progress
--output -o =md
--repetitions -r =5
--n-prompt -p =512
--n-gen -n =128
--n-depth -d =0
--no-kv-offload -nkvo =0
--flash-attn -fa =0
"""
)
PERPLEXITY = _table(
    _BOTH
    + """
--cpu-moe -cmoe
--no-kv-offload -nkvo
--verbosity --log-verbosity -lv =3
--ctx-size -c =512
--flash-attn -fa =auto
--rope-freq-base =0
--file -f =
--chunks =-1
--kl-divergence
--kl-divergence-base --save-all-logits =
"""
)


def parse(table, arguments, complaint):
    names, defaults = table
    flags, arguments = dict(defaults), iter(arguments)
    for argument in arguments:
        if table is SERVER and argument in _REMOVED:
            refuse(argument, f"the argument has been removed. use {_REMOVED[argument]}")
        name = names.get(argument.replace("_", "-") if table is SERVER else argument)
        value = name and (defaults[name] is False or next(arguments, None))
        if value is None:
            sys.exit(f"error: {complaint}: {argument}")
        if table is not BENCH and (problem := _problem(name, value, defaults[name])):
            refuse(argument, problem)
        flags[name] = value
    if flags["help"]:
        for name, default in defaults.items():
            spellings = ", ".join(each for each in reversed(names) if names[each] == name)
            print(spellings if default is False else f"{spellings} N")
            if name == "verbosity":
                print(f"{'':41}- 4: trace")
        for spelling, successor in _REMOVED.items() if table is SERVER else ():
            print(f"{spelling} N    the argument has been removed. use {successor}")
        sys.exit(0)
    return flags


def refuse(argument, problem):
    sys.exit(f'error while handling argument "{argument}": {problem}')


def _problem(name, value, default):
    if name.startswith("cache-type") and value not in _CACHE_TYPES:
        return f"Unsupported cache type: {value}"
    if name == "flash-attn" and value not in _SWITCH:
        return f"error: unknown value for --flash-attn: '{value}'"
    if name == "n-gpu-layers" and value in ("auto", "all"):
        return ""
    if re.fullmatch(r"-?\d+", default or "") and not re.match(r"-?\d", value):
        return "stoi"
    return ""
