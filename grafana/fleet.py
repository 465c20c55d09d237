"""Every rig at once."""

from grafana_foundation_sdk.builders.dashboard import Dashboard

from grafana import panels
from grafana.panels import TOKENS_A_SECOND, graph, listing, number

_RIGS = '{rig=~"$rig"}'
_NUMBERS = (
    number("Rigs online", "Rigs whose agent is connected.", f"sum(arcfleet_rig_up{_RIGS})"),
    number(
        "Rigs busy",
        "Rigs with a round in hand.",
        'count(arcfleet_rig_state{rig=~"$rig",state="busy"}) or vector(0)',
    ),
    number("Open jobs", "Queued and running.", "sum(arcfleet_jobs)"),
    number("Trials waiting", "The least that open jobs have yet to run.", "arcfleet_queue_trials"),
    number(
        "Wrong output",
        "Trials whose speed was voided by the output check, in the time shown.",
        'round(increase(arcfleet_trials_total{outcome="wrong_output"}[$__range]))',
        above={"red": 1},
    ),
    number(
        "Simulated rigs",
        "Their numbers say nothing of real hardware.",
        'count(arcfleet_rig_up{rig=~"$rig", simulated="true"}) or vector(0)',
        above={"orange": 1},
    ),
)
# Title, description, unit, series.
_GRAPHS = (
    ("Decoding", "All streams together.", TOKENS_A_SECOND, "rig_decode_tokens_per_second"),
    ("Prefill", "While a probe runs.", TOKENS_A_SECOND, "rig_prefill_tokens_per_second"),
    ("VRAM", "Video memory in use, by card.", "bytes", "card_vram_used_bytes"),
    ("Pinned RAM", "Host RAM held by the GPU driver, by card.", "bytes", "card_pinned_ram_bytes"),
    ("Available memory", "A host that runs out may hang.", "bytes", "rig_memory_available_bytes"),
    ("Swap", "Swapping during a trial disturbs its speed.", "bytes", "rig_swap_used_bytes"),
    ("Power", "By card.", "watt", "card_power_watts"),
    ("Temperature", "By card.", "celsius", "card_temperature_celsius"),
)


def build() -> Dashboard:
    board = panels.board("fleet", "fleet", "What every rig is running, and at what cost.")
    board.with_variable(panels.variable("rig", "Rig", "arcfleet_rig_up", several=True))
    board.link(panels.page_link("Fleet page", "/"))
    for panel in _NUMBERS:
        board.with_panel(panel)
    rigs = listing(
        "Rigs",
        "The rigs that are online.",
        ["rig", "hardware", "state", "simulated"],
        {"": f"arcfleet_rig_state{_RIGS} * on (rig) group_left (hardware) arcfleet_rig_info"},
    )
    colours = {"busy": "blue", "idle": "green", "unavailable": "orange", "quarantined": "red"}
    board.with_panel(panels.coloured(rigs, "state", colours).span(10))
    running = listing(
        "Running now",
        "A job's name leads to its page.",
        ["rig", "job_name", "variant", "phase"],
        {"": f"arcfleet_rig_activity{_RIGS}"},
    )
    board.with_panel(running.no_value("Nothing is running").span(14))
    for title, about, unit, series in _GRAPHS:
        legend = "{{rig}} {{card}}" if series.startswith("card") else "{{rig}}"
        lines = graph(title, about, unit, {legend: f"arcfleet_{series}{_RIGS}"})
        board.with_panel(lines.data_links([panels.rig_link("__field.labels.rig")]))
    return board
