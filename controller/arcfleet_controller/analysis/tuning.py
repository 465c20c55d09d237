"""What tuning concluded on one rig."""

from dataclasses import dataclass, field
from enum import StrEnum

from arcfleet_controller.analysis.comparisons import Comparison
from arcfleet_proto.plain import INTERNAL


class TuningState(StrEnum):
    UNFINISHED = "unfinished"
    # Fresh rounds have confirmed a gain over the user's line.
    FASTER = "faster"
    # Nothing that was tried is better than the line by more than the margin.
    ALREADY_BEST = "already_best"
    # The best setting of the search looked better, and the rounds could not tell.
    UNCONFIRMED = "unconfirmed"
    # The line fails, and the pick does not.
    REPAIRED = "repaired"
    NOTHING_RUNS = "nothing_runs"


@dataclass(frozen=True)
class TuningResult:
    rig: str
    state: TuningState
    # The variant to run, which may be the line itself. It is empty while there is none.
    pick: str
    # The pick's changes to the line. A flag that is removed has null, and a bare one has "".
    changes: dict[str, str | None]
    # The flags that the search could change, and the number of settings that they make.
    varied: list[str]
    settings: int
    tried: int
    # The settings that were ruled out, by outcome.
    failed: dict[str, int]
    # The engine starts before the confirmation.
    starts: int
    seconds: float
    # The budget ended the search.
    out_of_time: bool
    # The context of one request, as the line asks for it, and how much of it the pick has held.
    context: int | None
    filled: int | None
    # Its output was checked, and how far its token probabilities are from the line's.
    checked: bool
    kld: float | None
    # The largest context with which the pick ran, and the smallest with which it did not.
    largest_context: int | None
    largest_filled: int | None
    too_large_context: int | None
    summary: str = ""
    line: str = field(default="", metadata=INTERNAL)
    # The longest context that the model was made for, or 0 if it does not say.
    model_context: int = field(default=0, metadata=INTERNAL)
    confirmation: Comparison | None = field(default=None, metadata=INTERNAL)
