"""What a review hands to the next, so that a long job's earlier rounds need not be read again.

It is never stored. Without one, a review reads all of the rig's trials and finds the same.
"""

from collections import Counter
from dataclasses import dataclass, field

from arcfleet_controller.analysis.output_check.sample import Sample


@dataclass(frozen=True)
class Counts:
    """They are all that a job with a fixed number of rounds needs to know of earlier ones."""

    # They are of the rounds up to this one.
    last_round: int = 0
    # By variant: the trials that gave a measurement or a finding.
    counted: Counter[str] = field(default_factory=Counter)
    # By variant and baseline: the pairs and spoiled rounds, and the trials that lost their partner.
    paired: Counter[tuple[str, str]] = field(default_factory=Counter)
    orphans: Counter[tuple[str, str]] = field(default_factory=Counter)


@dataclass(frozen=True)
class Recap:
    own: Sample = field(default_factory=Sample)
    of_reference: Sample = field(default_factory=Sample)
    counts: Counts = field(default_factory=Counts)
    # Of the rounds that `own` stands for, so many have an ended trial.
    rounds_run: int = 0


NO_RECAP = Recap()


class RecapOutdated(Exception):
    """New trials have changed how earlier ones are checked, so all must be read again."""
