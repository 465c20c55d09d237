"""What a track has measured and found. It holds fields only: `reports` makes the sentences."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from arcfleet_proto.plain import INTERNAL


@dataclass(frozen=True)
class Version:
    # A whole commit, a release or an image's digest. It is `local:NAME` for an owner's engine.
    id: str
    # Its short form, which is also its variant's name in the track's jobs.
    name: str
    link: str = ""
    # Only a commit that a bisection has named has one.
    subject: str = ""


@dataclass(frozen=True)
class Point:
    """One metric of one version on one rig, in one run."""

    run: int
    job: str
    time: float
    rig: str
    kind: str
    # The version's id, and its place among the track's versions, from 1.
    version: str
    order: int
    metric: str
    # The median of the sound trials. Where there was none, `outcome` says how most ended.
    value: float | None
    outcome: str
    # All that can change a speed but the version: drivers, kernel, BIOS settings, the weights.
    drivers: dict[str, str]
    simulated: bool = False


class News(StrEnum):
    SLOWER = auto()
    FAILING = auto()
    MENDED = auto()
    # Only a rig's step is recorded as faster. It is marked in the history, and nobody is told.
    FASTER = auto()


class Cause(StrEnum):
    UPSTREAM = auto()
    # Many small losses, from `before` to `after`.
    GRADUAL = auto()
    # The same version changed on one rig. `drivers` says what came with that, if anything did.
    RIG = auto()


class EffectState(StrEnum):
    OPEN = auto()
    ACCEPTED = auto()
    # It has been mended, or it was good news.
    CLOSED = auto()


@dataclass(frozen=True)
class Effect:
    """What a change did to one kind of card: to a metric, or else to how its trials end."""

    kind: str
    rigs: tuple[str, ...]
    metric: str = ""
    # After over before, or after less before on the difference scale, with its interval.
    size: float | None = None
    low: float | None = None
    high: float | None = None
    outcome: str = ""
    # The outcome showed in `failed` of `trials` fresh trials. `detail` is the cause of one.
    failed: int = 0
    trials: int = 0
    detail: str = ""
    state: EffectState = EffectState.OPEN


@dataclass(frozen=True)
class Finding:
    # It counts from 1 in each track.
    number: int
    run: int
    time: float
    change: News
    cause: Cause
    effects: tuple[Effect, ...]
    # The two versions that were compared. A version that failed in its first run has no `before`.
    before: Version | None
    after: Version
    # The kinds that ran `after` in the same run and did not show it.
    unaffected: tuple[str, ...] = ()
    # The track's other kinds, which gave no answer in that run or failed in another way.
    untested: tuple[str, ...] = ()
    # One is the culprit, or the fix. There are several where commits between could not be tested,
    # and none where there was nothing to bisect or the search found nothing.
    suspects: tuple[Version, ...] = ()
    # For a rig's step: what changed with it, each as (before, after). A missing value is empty.
    drivers: dict[str, tuple[str, str]] = field(default_factory=dict)
    # The jobs that confirmed it, which `rerun` repeats, and those that bisected it.
    jobs: tuple[str, ...] = ()
    bisections: tuple[str, ...] = ()
    # The numbers of the findings that this one mends.
    mends: tuple[int, ...] = ()
    simulated: bool = False

    @property
    def commit(self) -> Version | None:
        return self.suspects[0] if len(self.suspects) == 1 else None

    @property
    def kinds(self) -> list[str]:
        return list(dict.fromkeys(effect.kind for effect in self.effects))

    @property
    def is_open(self) -> bool:
        return any(effect.state == EffectState.OPEN for effect in self.effects)

    @property
    def is_told(self) -> bool:
        return self.change != News.FASTER

    def with_rig_as(self, old: str, new: str) -> "Finding":
        effects = (
            replace(effect, rigs=tuple(new if rig == old else rig for rig in effect.rigs))
            for effect in self.effects
        )
        return replace(self, effects=tuple(effects))


@dataclass(frozen=True)
class Loss:
    """The small steps of one metric since the version at which it was best, added up."""

    since: Version
    amount: float = 0.0


@dataclass(frozen=True)
class KindRecord:
    """Where one kind of card stands. A version that it could not judge leaves it as it is."""

    # The newest version that it has judged, the newest that worked, and the newest with no finding.
    latest: Version
    working: Version | None = None
    good: Version | None = None
    losses: dict[str, Loss] = field(default_factory=dict)
    # For each metric with an open slowdown: the version whose speed would mend it.
    targets: dict[str, Version] = field(default_factory=dict)
    # Nothing worked on any of its rigs when it last ran, and that is not the version's doing.
    in_doubt: bool = False


class Safety(StrEnum):
    SAFE = auto()
    SLOWER = auto()
    BROKEN = auto()
    UNTESTED = auto()


@dataclass(frozen=True)
class Standing:
    """It says whether the track's newest version is safe on one kind of card."""

    kind: str
    safety: Safety
    last_tested: Version
    last_good: Version | None
    # The numbers of its open findings, those of its rigs among them.
    findings: tuple[int, ...]


@dataclass(frozen=True)
class History:
    # In commit order, which is the order in which the track met them.
    versions: tuple[Version, ...] = ()
    # What the latest run that has ended was for.
    newest: Version | None = None
    # In the order of their versions, then of their runs.
    points: tuple[Point, ...] = ()
    findings: tuple[Finding, ...] = ()
    kinds: dict[str, KindRecord] = field(default_factory=dict, metadata=INTERNAL)

    def effects_on(self, kind: str, *states: EffectState) -> Iterator[tuple[Finding, Effect]]:
        for finding in self.findings:
            for effect in finding.effects:
                if effect.kind == kind and effect.state in states:
                    yield finding, effect

    def standings(self) -> list[Standing]:
        return [self._standing(kind, record) for kind, record in sorted(self.kinds.items())]

    def _standing(self, kind: str, record: KindRecord) -> Standing:
        found = {f.number: f for f, _ in self.effects_on(kind, EffectState.OPEN)}
        changes = {f.change for f in found.values() if f.cause != Cause.RIG}
        if record.latest != self.newest or record.in_doubt:
            safety = Safety.UNTESTED
        elif record.working != record.latest or News.FAILING in changes:
            safety = Safety.BROKEN
        else:
            safety = Safety.SLOWER if changes else Safety.SAFE
        return Standing(kind, safety, record.latest, record.good, tuple(found))
