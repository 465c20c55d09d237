"""Made-up findings of each sort."""

from dataclasses import replace

from arcfleet_controller.tracking.history import (
    Cause,
    Effect,
    EffectState,
    Finding,
    News,
    Version,
)

METRIC = "decode_tps@1"


def version(number, subject=""):
    commit = f"{number * 2654435761 % 16**9:09x}".ljust(40, "0")
    link = f"https://github.com/ggml-org/llama.cpp/commit/{commit}"
    return Version(commit, commit[:9], link, subject)


CULPRIT = version(3, "sycl : reorder mul_mat_q (#123)")
SLOWER = Finding(
    number=1,
    run=2,
    time=1.79e9,
    change=News.SLOWER,
    cause=Cause.UPSTREAM,
    effects=(Effect("B70", ("b70-0", "b70-1"), METRIC, 0.939, 0.93, 0.948),),
    before=version(1),
    after=version(5),
    unaffected=("B390", "B580"),
    untested=("A770",),
    suspects=(CULPRIT,),
    jobs=("12",),
    bisections=("13",),
)
GARBLED = replace(
    SLOWER,
    number=2,
    change=News.FAILING,
    effects=(
        Effect("B580", ("b580-0",), outcome="wrong_output", failed=3, trials=4, detail="it loops"),
    ),
    unaffected=("B390", "B70"),
    untested=(),
)
NO_BUILD = replace(
    GARBLED,
    number=3,
    effects=tuple(
        Effect(
            kind,
            (f"{kind.lower()}-0",),
            outcome="build_failed",
            failed=1,
            trials=1,
            detail="error: no member 'wait'",
        )
        for kind in ("B580", "B70")
    ),
    unaffected=(),
)
MENDED = replace(
    SLOWER,
    number=4,
    change=News.MENDED,
    effects=(
        Effect("B70", ("b70-0",), METRIC, 1.002, state=EffectState.CLOSED),
        Effect("B580", ("b580-0",), outcome="wrong_output", state=EffectState.CLOSED),
    ),
    suspects=(version(7, "sycl : revert the reorder"),),
    mends=(1, 2),
)
GRADUAL = replace(SLOWER, number=5, cause=Cause.GRADUAL, suspects=(), bisections=())
DRIVER = replace(
    GRADUAL,
    number=6,
    cause=Cause.RIG,
    effects=(Effect("B390", ("b390-0",), METRIC, 0.88, 0.85, 0.91),),
    before=version(5),
    unaffected=(),
    untested=(),
    drivers={"kernel": ("6.17.2", "6.18.0")},
)
