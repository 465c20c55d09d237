"""The latest results of a job, across hardware."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana import panels
from grafana.panels import TIMES, TOKENS_A_SECOND, bars, listing, number

_JOB = 'job_name="$job_name", hardware=~"$hardware"'
_CHOSEN = f'{{{_JOB}, metric="$metric"}}'
_PLACE = "{{variant}} on {{hardware}} ({{rig}})"
_COLOURS = {"better": "green", "worse": "red", "equivalent": "blue", "inconclusive": "orange"}
_PAIR = "job_name, variant, rig, metric, baseline"
_NUMBERS = (
    *(
        number(
            verdict.capitalize(),
            f"Comparisons whose verdict is {verdict}.",
            f'count(arcfleet_result_verdict{{{_JOB}, verdict="{verdict}"}}) or vector(0)',
            above={colour: 1},
        )
        for verdict, colour in _COLOURS.items()
    ),
    number(
        "Wrong output",
        "Variants on rigs that failed the output check. Their speed is void and is not shown.",
        f'count(arcfleet_result_check{{{_JOB}, check="failed"}}) or vector(0)',
        above={"red": 1},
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
        "Each variant over its baseline on the same rig. Ratios compare across rigs.",
        TIMES,
        "{{variant}} vs {{baseline}} on {{hardware}} ({{rig}})",
        f"arcfleet_result_ratio{_CHOSEN}",
    ).decimals(2),
    bars(
        "Speed by hardware: $metric",
        "The median of the sound trials, for a metric in tokens a second.",
        TOKENS_A_SECOND,
        _PLACE,
        f"arcfleet_result_value_tokens_per_second{_CHOSEN}",
    ),
    bars(
        "Times",
        "The median start time, and the chosen metric if it is a time.",
        "s",
        "{{metric}}: " + _PLACE,
        f'arcfleet_result_value_seconds{{{_JOB}, metric="start_time"}}'
        f" or arcfleet_result_value_seconds{_CHOSEN}",
    ),
    bars(
        "Peak memory",
        "VRAM and pinned RAM of the fuller card, and the engine's resident memory.",
        "bytes",
        "{{metric}}: " + _PLACE,
        f'arcfleet_result_value_bytes{{{_JOB}, metric=~"(vram|pinned_ram|rss)_peak"}}',
    ),
)


def _with_verdict(series: str) -> str:
    judged = f"{series}{{{_JOB}}} * on ({_PAIR}) group_left (verdict)"
    return f"{judged} arcfleet_result_verdict"


def build() -> Dashboard:
    board = panels.board("results", "results", "The newest ended job of a name, across hardware.")
    of_the_job = '{job_name="$job_name"}'
    # A job with one variant has speeds, but no verdict.
    measured = '{__name__=~"arcfleet_result_(verdict|value_tokens_.+)",job_name="$job_name"}'
    for name, label, series, several in (
        ("job_name", "Job", "arcfleet_result_timestamp_seconds", False),
        ("metric", "Metric", measured, False),
        ("hardware", "Hardware", f"arcfleet_result_check{of_the_job}", True),
    ):
        board.with_variable(panels.variable(name, label, series, several))
    board.link(panels.job_link("job_name")).link(panels.page_link("All results", "/results"))
    for panel in _NUMBERS:
        board.with_panel(panel)
    verdicts = listing(
        "Verdicts",
        "The deciding metrics: each variant over its baseline, with the ends of the interval.",
        ["variant", "baseline", "hardware", "rig", "metric", "verdict"],
        {
            "ratio": _with_verdict("arcfleet_result_ratio"),
            "low": _with_verdict("arcfleet_result_low_ratio"),
            "high": _with_verdict("arcfleet_result_high_ratio"),
        },
    )
    board.with_panel(panels.coloured(verdicts, "verdict", _COLOURS).unit(TIMES).decimals(2))
    for chart in _BARS:
        board.with_panel(chart.data_links([panels.job_link("job_name")]))
    checks = listing(
        "Output check",
        "A failed check voids the speed.",
        ["job_name", "variant", "hardware", "rig", "check", "simulated"],
        {"": f"arcfleet_result_check{{{_JOB}}}"},
    )
    colours = {"passed": "green", "failed": "red", "control_suspect": "orange"}
    return board.with_panel(panels.coloured(checks, "check", colours))
