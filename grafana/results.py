"""The latest results of a job, for each kind of hardware and then for each rig."""

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.builders.table import Panel

from grafana import panels
from grafana.panels import TIMES, TOKENS_A_SECOND, bars, listing, number

_JOB = 'job_name="$job_name", hardware=~"$hardware"'
_CHOSEN = f'{{{_JOB}, metric="$metric"}}'
_MIDDLE = f'{{{_JOB}, metric="$metric", rank="middle"}}'
_PLACE = "{{variant}} on {{kind}}"
_COLOURS = {"better": "green", "worse": "red", "equivalent": "blue", "inconclusive": "orange"}
_NUMBERS = (
    *(
        number(
            verdict.capitalize(),
            f"Comparisons on a kind of hardware whose verdict is {verdict}.",
            f'count(arcfleet_kind_verdict{{{_JOB}, verdict="{verdict}"}}) or vector(0)',
            above={colour: 1},
        ).span(3)
        for verdict, colour in _COLOURS.items()
    ),
    number(
        "Wrong output",
        "Variants on rigs that failed the output check. Their speed is void and is not shown.",
        f'count(arcfleet_result_check{{{_JOB}, check="failed"}}) or vector(0)',
        above={"red": 1},
    ),
    number(
        "Rigs that stand out",
        "Their result disagrees with that of their kind. The job page says how they differ.",
        f"count(max by (rig) (arcfleet_result_outlier{{{_JOB}}})) or vector(0)",
        above={"orange": 1},
    ),
    number(
        "Simulated results",
        "They say nothing of real hardware.",
        f'count(arcfleet_result_check{{{_JOB}, simulated="true"}}) or vector(0)',
        above={"orange": 1},
    ),
)
_BARS = (
    bars(
        "Ratio by hardware: $metric",
        "Each variant over its baseline on the same rig, pooled over like rigs.",
        TIMES,
        "{{variant}} vs {{baseline}} on {{kind}}",
        f"arcfleet_kind_ratio{_CHOSEN}",
    ).decimals(2),
    bars(
        "Speed by hardware: $metric",
        "The median of the middle rig, for a metric in tokens a second.",
        TOKENS_A_SECOND,
        _PLACE,
        f"arcfleet_kind_value_tokens_per_second{_MIDDLE}",
    ),
    bars(
        "Times",
        "The median start time, and the chosen metric if it is a time.",
        "s",
        "{{metric}}: " + _PLACE,
        f'arcfleet_kind_value_seconds{{{_JOB}, metric="start_time", rank="middle"}}'
        f" or arcfleet_kind_value_seconds{_MIDDLE}",
    ),
    bars(
        "Highest peak of memory",
        "VRAM and pinned RAM of the fuller card, and the engine's resident memory.",
        "bytes",
        "{{metric}}: " + _PLACE,
        f'arcfleet_kind_value_bytes{{{_JOB}, rank="highest", '
        'metric=~"(vram|pinned_ram|rss)_peak"}',
    ),
)


def _verdicts(title: str, prefix: str, place: str) -> Panel:
    pair = f"job_name, variant, {place}, metric, baseline"
    judged = f"{{{_JOB}}} * on ({pair}) group_left (verdict) arcfleet_{prefix}_verdict"
    verdicts = listing(
        title,
        "The deciding metrics: each variant over its baseline, with the ends of the interval.",
        [place, "variant", "baseline", "metric", "verdict"],
        {
            "ratio": f"arcfleet_{prefix}_ratio{judged}",
            "low": f"arcfleet_{prefix}_low_ratio{judged}",
            "high": f"arcfleet_{prefix}_high_ratio{judged}",
        },
    )
    return panels.coloured(verdicts, "verdict", _COLOURS).unit(TIMES).decimals(2)


def build() -> Dashboard:
    board = panels.board("results", "results", "The newest ended job of a name, across hardware.")
    of_the_job = '{job_name="$job_name"}'
    # A job with one variant has speeds, but no verdict.
    names = "arcfleet_(kind|result)_(verdict|value_tokens_.+)"
    measured = f'{{__name__=~"{names}",job_name="$job_name"}}'
    for name, label, series, several in (
        ("job_name", "Job", "arcfleet_result_timestamp_seconds", False),
        ("metric", "Metric", measured, False),
        ("hardware", "Hardware", f"arcfleet_result_check{of_the_job}", True),
    ):
        board.with_variable(panels.variable(name, label, series, several))
    board.link(panels.job_link("job_name")).link(panels.page_link("All results", "/results"))
    for panel in _NUMBERS:
        board.with_panel(panel)
    board.with_panel(_verdicts("Verdicts", "kind", "kind"))
    for chart in _BARS:
        board.with_panel(chart.data_links([panels.job_link("job_name")]))
    speeds = f'arcfleet_kind_value_tokens_per_second{{{_JOB}, metric="$metric", rank='
    ranges = listing(
        "Range of speeds: $metric",
        "The rigs' medians in tokens a second. Raw speeds are never pooled into a verdict.",
        ["kind", "variant"],
        {"rigs": f"arcfleet_kind_rigs{{{_JOB}}}"}
        | {rank: f'{speeds}"{rank}"}}' for rank in ("lowest", "middle", "highest")},
    )
    board.with_panel(ranges).with_panel(_verdicts("Rig by rig", "result", "rig"))
    checks = listing(
        "Output check",
        "A failed check voids the speed.",
        ["job_name", "variant", "hardware", "rig", "check", "simulated"],
        {"": f"arcfleet_result_check{{{_JOB}}}"},
    )
    colours = {"passed": "green", "failed": "red", "control_suspect": "orange"}
    return board.with_panel(panels.coloured(checks, "check", colours))
