"""Keeps one finding for each change, however many kinds of card show it and whenever they do."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from arcfleet_controller.tracking.history import Cause, Effect, EffectState, Finding, History


def with_findings(history: History, drafts: Iterable[Finding], judged: Collection[str]) -> History:
    """Each draft has one effect. `judged` holds the kinds that gave an answer in this run."""
    findings = list(history.findings)
    # Those that name one commit come first, so that vaguer ones can join them.
    for draft in sorted(drafts, key=lambda draft: draft.commit is None):
        for number in draft.mends:
            findings[number - 1] = _closed(findings[number - 1], draft.effects[0])
        if same := next((each for each in findings if _is_same_change(each, draft)), None):
            findings[same.number - 1] = _joined(same, draft)
            continue
        if draft.cause != Cause.RIG:
            others = sorted(history.kinds.keys() - set(draft.kinds))
            clear = [k for k in others if k in judged and history.kinds[k].working == draft.after]
            untested = tuple(kind for kind in others if kind not in clear)
            draft = replace(draft, unaffected=tuple(clear), untested=untested)
        findings.append(replace(draft, number=len(findings) + 1))
    return replace(history, findings=tuple(findings))


def accept(history: History) -> History:
    """Takes all that is open as the new normal. A failure that is mended later is still told."""
    findings = tuple(
        replace(finding, effects=tuple(map(_accepted, finding.effects)))
        for finding in history.findings
    )
    kinds = {
        kind: replace(record, good=record.working, targets={})
        for kind, record in history.kinds.items()
    }
    return replace(history, findings=findings, kinds=kinds)


def _accepted(effect: Effect) -> Effect:
    is_open = effect.state == EffectState.OPEN
    return replace(effect, state=EffectState.ACCEPTED) if is_open else effect


def _closed(finding: Finding, mending: Effect) -> Finding:
    def is_mended(effect: Effect) -> bool:
        on_the_rig = finding.cause != Cause.RIG or effect.rigs == mending.rigs
        return on_the_rig and _subject(effect) == _subject(mending)

    effects = (replace(e, state=EffectState.CLOSED) if is_mended(e) else e for e in finding.effects)
    return replace(finding, effects=tuple(effects))


def _subject(effect: Effect) -> tuple[str, str, str]:
    return effect.kind, effect.metric, effect.outcome


def _is_same_change(finding: Finding, draft: Finding) -> bool:
    if (finding.change, finding.cause) != (draft.change, draft.cause):
        return False
    if finding.run != draft.run:
        # Only a kind that was away can add to an earlier finding. On the same one it is news.
        seen = _subject(draft.effects[0]) in map(_subject, finding.effects)
        if seen or draft.cause == Cause.RIG:
            return False
    if finding.suspects and draft.suspects:
        return not set(finding.suspects).isdisjoint(draft.suspects)
    if draft.cause == Cause.RIG:
        return finding.drivers == draft.drivers
    return not (finding.suspects or draft.suspects) and finding.after == draft.after


def _joined(finding: Finding, draft: Finding) -> Finding:
    return replace(
        finding,
        effects=tuple(dict.fromkeys(finding.effects + draft.effects)),
        unaffected=tuple(kind for kind in finding.unaffected if kind not in draft.kinds),
        untested=tuple(kind for kind in finding.untested if kind not in draft.kinds),
        jobs=tuple(dict.fromkeys(finding.jobs + draft.jobs)),
        bisections=tuple(dict.fromkeys(finding.bisections + draft.bisections)),
        mends=tuple(dict.fromkeys(finding.mends + draft.mends)),
        simulated=finding.simulated or draft.simulated,
    )
