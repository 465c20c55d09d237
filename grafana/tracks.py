"""A track: whether its newest version is safe, and each kind of card over time."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana import panels
from grafana.panels import TOKENS_A_SECOND, graph, listing, number

_TRACK = 'track="$track"'
_COLOURS = {"safe": "green", "slower": "orange", "broken": "red", "untested": "blue"}
_SAFETY = f"arcfleet_track_safety{{{_TRACK}}}"
_NUMBERS = (
    *(
        number(
            safety.capitalize(),
            f"Kinds of card on which the newest version is {safety}.",
            f'count(arcfleet_track_safety{{{_TRACK}, safety="{safety}"}}) or vector(0)',
            above={colour: 1},
        )
        for safety, colour in _COLOURS.items()
    ),
    number(
        "Latest run",
        "How long ago it began.",
        f"time() - arcfleet_track_last_run_timestamp_seconds{{{_TRACK}}}",
        "s",
    ),
    number(
        "Failing targets",
        "Targets of any track that have not taken a notice. `arcfleet targets` says why.",
        "sum(arcfleet_target_failing) or vector(0)",
        above={"red": 1},
    ),
)
_GRAPHS = (
    graph(
        "Speed by kind: $metric",
        "The lowest and the highest rig in each run. Raw speeds are never pooled.",
        TOKENS_A_SECOND,
        {
            "{{kind}}, {{rank}}": "arcfleet_track_value_tokens_per_second"
            f'{{{_TRACK}, metric="$metric"}}'
        },
    ),
    graph(
        "Open findings",
        "Confirmed changes that are neither mended nor accepted.",
        "none",
        {"findings": f"arcfleet_track_open_findings{{{_TRACK}}}"},
    ),
)


def build() -> Dashboard:
    board = panels.board("tracks", "tracks", "Whether upstream is safe on each kind of card.")
    board.time("now-30d", "now").refresh("1m")
    measured = f"arcfleet_track_value_tokens_per_second{{{_TRACK}}}"
    board.with_variable(panels.variable("track", "Track", "arcfleet_track_paused", several=False))
    board.with_variable(panels.variable("metric", "Metric", measured, several=False))
    board.link(panels.page_link("Track page", "/tracks/${track:percentencode}"))
    for panel in _NUMBERS:
        board.with_panel(panel)
    safety = listing(
        "The newest version",
        "The numbers of simulated rigs say nothing of real hardware.",
        ["kind", "version", "safety", "simulated"],
        {"": f"{_SAFETY} * on (instance, track) group_left (version) arcfleet_track_info"},
    )
    board.with_panel(panels.coloured(safety, "safety", _COLOURS))
    for chart in _GRAPHS:
        board.with_panel(chart)
    return board
