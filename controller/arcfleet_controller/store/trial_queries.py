"""Reads of a job's ended trials, for the analysis."""

from collections.abc import Iterable, Iterator, Sequence
from operator import itemgetter
from typing import Any

from sqlalchemy import Connection, Row, bindparam, select

from arcfleet_controller.analysis.output_check.sample import Sample
from arcfleet_controller.store.stored import StoredTrial
from arcfleet_controller.store.tables import trial_briefs, trials

_IDS_AT_ONCE = 500
_PLACE = select(*(trials.c[name] for name in StoredTrial._fields[:5]), trials.c.position)
_OF_JOB = trials.c.job_id == bindparam("job"), trials.c.outcome.is_not(None)
_WHOLE = _PLACE.add_columns(trials.c.result)
_BY_ID = _WHOLE.where(trials.c.id.in_(bindparam("ids", expanding=True)))
_AFTER_ROUND = _WHOLE.where(
    *_OF_JOB, trials.c.rig == bindparam("rig"), trials.c.round > bindparam("round")
)
_BRIEFS = (
    _PLACE.add_columns(trial_briefs.c.fingerprint, trial_briefs.c.metrics, trial_briefs.c.rest)
    .outerjoin(trial_briefs, trial_briefs.c.trial_id == trials.c.id)
    .where(*_OF_JOB)
)
_Row = Row[*tuple[Any, ...]]


def trials_of_job(connection: Connection, job_id: int) -> list[StoredTrial]:
    """Of a variant's trials that are alike on one rig, only the latest is read whole."""
    rows = _in_order(connection.execute(_BRIEFS, {"job": job_id}))
    likenesses = [(rig, variant, mark or id) for id, rig, _, variant, _, _, mark, _, _ in rows]
    latest = {likeness: row[0] for likeness, row in zip(likenesses, rows, strict=True)}
    whole = {row[0]: _whole(row) for row in _by_id(connection, list(latest.values()))}
    return [
        whole.get(row[0]) or StoredTrial._make((*row[:5], row[8], latest[likeness], row[7]))
        for likeness, row in zip(likenesses, rows, strict=True)
    ]


def trials_of_rigs(
    connection: Connection, job_id: str, samples: dict[str, Sample]
) -> list[StoredTrial]:
    """Gives each rig's sample, and its trials of all later rounds."""
    rows: list[_Row] = []
    for rig, sample in samples.items():
        terms = {"job": int(job_id), "rig": rig, "round": sample.last_round}
        rows += [*_by_id(connection, list(sample.types)), *connection.execute(_AFTER_ROUND, terms)]
    return list(map(_whole, _in_order(rows)))


def _by_id(connection: Connection, ids: Sequence[str]) -> Iterator[_Row]:
    for start in range(0, len(ids), _IDS_AT_ONCE):
        yield from connection.execute(_BY_ID, {"ids": ids[start : start + _IDS_AT_ONCE]})


def _whole(row: _Row) -> StoredTrial:
    return StoredTrial(row.id, row.rig, row.selector, row.variant, row.round, row.result)


def _in_order(rows: Iterable[_Row]) -> list[_Row]:
    """Sorts by rig, round and position. The database would copy the large results to do it."""
    return sorted(rows, key=itemgetter(1, 4, 5))
