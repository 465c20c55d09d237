"""Reads of the results table, which holds each ended job's summary."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import MISSING, fields
from typing import Any, TypeVar

from sqlalchemy import ColumnElement, Connection, Row, case, func, select

from arcfleet_controller.analysis.output_check.output import CheckState
from arcfleet_controller.store.imports import IS_IMPORTED
from arcfleet_controller.store.rig_queries import run_by
from arcfleet_controller.store.search import storable
from arcfleet_controller.store.tables import jobs, results, trials
from arcfleet_controller.view import (
    RESULT_FILTERS,
    KindRows,
    LatestResults,
    ResultRow,
    ResultsPage,
    ResultsQuery,
    ResultTable,
)
from arcfleet_proto import metrics
from arcfleet_proto.hardware import names_in_kind
from arcfleet_proto.states import OPEN_STATES, JobState

_Item = TypeVar("_Item", bound=Hashable)
_Condition = ColumnElement[bool]
_MOST_ROWS = 5000
_MOST_TABLES = 100
_MOST_FURTHER_JOBS = 20
_MOST_CHOICES = 500
_MOST_FOLDED = 12
_MOST_LATEST_ROWS = 2000
_MOST_OWN_ROWS = 200
_RECENT_NAMES = 50
# Rows compare only where all three are equal.
_TABLE = results.c.likeness, results.c.metric, results.c.simulated
_HAS_VERDICT = case((results.c.verdict != "", 1), else_=0)
_IS_MAIN = case((results.c.main, 1), else_=_HAS_VERDICT)
# A row of an earlier version is that of one rig, and is folded under none.
_OF_ONE_RIG = func.coalesce(results.c.rigs, 1) == 1
_LEADS = results.c.folded.is_not(True)
_AGREES = func.coalesce(results.c.outlier, "") == ""


def own_results(connection: Connection, rig: str) -> list[ResultRow]:
    """Returns the rig's rows for the main metrics of its latest ended jobs."""
    own_jobs = select(trials.c.job_id).where(run_by(rig))
    query = select(results).where(results.c.rig == rig, results.c.main)
    order = results.c.job_id.desc(), results.c.metric, results.c.variant
    query = query.where(results.c.job_id.in_(own_jobs)).order_by(*order).limit(_MOST_OWN_ROWS)
    return [_result_row(row) for row in connection.execute(query)]


def unsummarised(connection: Connection) -> list[str]:
    outdated = jobs.c.id.in_(select(results.c.job_id).where(results.c.rigs.is_(None)))
    query = select(jobs.c.id).where(jobs.c.state.not_in(OPEN_STATES), ~jobs.c.summarised | outdated)
    return [str(number) for number in connection.scalars(query)]


def results_page(connection: Connection, query: ResultsQuery) -> ResultsPage:
    """The store ranks the rows before any limit, and every limit is shared between the jobs."""
    wanted = {name: storable(getattr(query, name)) for name in RESULT_FILTERS}
    matches = [_matches(connection, name, value) for name, value in wanted.items() if value]
    # A speed that wrong output has voided was measured too, and stays visible.
    has_figure = results.c.value.is_not(None) | (results.c.check == CheckState.FAILED)
    measured = {
        tuple(row) for row in connection.execute(select(*_TABLE).where(has_figure).distinct())
    }
    found = connection.execute(
        select(results.c.job_id, *_TABLE, func.count().filter(_OF_ONE_RIG).label("size"))
        .add_columns(func.count().filter(_LEADS).label("kinds"))
        .add_columns(func.max(_IS_MAIN).label("main"))
        .where(*matches)
        .group_by(results.c.job_id, *_TABLE)
        .order_by(*_TABLE)
    )
    parts = [part for part in found if part.size and part[1:4] in measured]
    sizes: Counter[tuple[Any, ...]] = Counter()
    kind_counts: Counter[tuple[Any, ...]] = Counter()
    for part in parts:
        sizes[part[1:4]] += part.size
        kind_counts[part[1:4]] += part.kinds
    shown = (part for part in parts if (part.metric == query.metric if query.metric else part.main))
    keys = _in_turns((part.job_id, part[1:4]) for part in shown)
    # A job that ran no probe has only this to show, which few readers have come for.
    keys.sort(key=lambda key: key[1] == "start_time")
    rows, kinds = (
        _best_rows(connection, keys[:_MOST_TABLES], [*matches, which], query.rows_in_table)
        for which in (_OF_ONE_RIG, _LEADS)
    )
    folded = _folded_rows(connection, [row for best in kinds.values() for row in best])
    tables = [
        ResultTable(
            best[0].model,
            best[0].metric,
            best[0].simulated,
            best,
            sizes[key] - len(best),
            [KindRows(row, folded[_fold_of(row)]) for row in kinds[key]],
            kind_counts[key] - len(kinds[key]),
        )
        for key, best in rows.items()
    ]
    filters = {name: _known_values(connection, name) for name in RESULT_FILTERS}
    filters["hardware"] = sorted(
        {name for kind in filters["hardware"] for name in (kind, *names_in_kind(kind))}
    )
    filters["metric"] = sorted(_in_turns((p.job_id, p.metric) for p in parts)[:_MOST_CHOICES])
    return ResultsPage(filters, tables, len(keys) - len(tables))


def latest_results(connection: Connection) -> LatestResults:
    """Returns the rows of each recent name's newest finished job, kinds and verdicts first."""
    newest = func.max(jobs.c.id)
    done = (
        select(newest).where(jobs.c.summarised, jobs.c.state == JobState.DONE).group_by(jobs.c.name)
    )
    # A gauge could not say that its figure is unchecked.
    done = done.where(~IS_IMPORTED)
    ids = connection.scalars(done.order_by(newest.desc()).limit(_RECENT_NAMES)).all()
    of_jobs = results.c.job_id.in_(ids)
    deciding = func.max(_HAS_VERDICT).over(partition_by=(results.c.job_id, results.c.metric))
    is_detail = ~_LEADS & _AGREES
    marked = select(results, deciding.label("deciding"), is_detail.label("detail"))
    rows = marked.where(of_jobs).subquery()
    order = rows.c.detail, rows.c.deciding.desc(), rows.c.metric, rows.c.variant, rows.c.rig
    turn = func.row_number().over(partition_by=rows.c.job_id, order_by=order).label("turn")
    query = select(rows, turn).order_by(turn, rows.c.job_id.desc()).limit(_MOST_LATEST_ROWS)
    kept = [_result_row(row) for row in connection.execute(query)]
    total = connection.execute(select(func.count()).where(of_jobs)).scalar_one()
    return LatestResults(kept, total - len(kept))


def _matches(connection: Connection, name: str, wanted: str) -> _Condition:
    if name != "hardware":
        return results.c[name] == wanted
    kinds = connection.scalars(select(results.c.hardware).distinct())
    return results.c.hardware.in_([k for k in kinds if wanted in (k, *names_in_kind(k))])


def _best_rows(
    connection: Connection, keys: list[tuple[Any, ...]], matches: list[_Condition], most: int
) -> dict[tuple[Any, ...], list[ResultRow]]:
    """Gives each table's best rows, then the best row of each other recent job."""
    most = min(most, _MOST_ROWS // max(1, len(keys)))
    likenesses, names = {key[0] for key in keys}, {key[1] for key in keys}
    rising = [
        name for name in names if (known := metrics.describe(name)) and known.higher_is_better
    ]
    badness = case((results.c.metric.in_(rising), -results.c.value), else_=results.c.value)
    order = results.c.value.is_(None), badness, results.c.job_id.desc(), results.c.variant
    place = func.row_number().over(partition_by=_TABLE, order_by=(*order, results.c.rig))
    in_job = func.row_number().over(
        partition_by=(*_TABLE, results.c.job_id), order_by=(*order, results.c.rig)
    )
    age = func.dense_rank().over(partition_by=_TABLE, order_by=results.c.job_id.desc())
    ranked = (
        select(results, place.label("place"), in_job.label("in_job"), age.label("age"))
        .where(*matches, results.c.likeness.in_(likenesses), results.c.metric.in_(names))
        .subquery()
    )
    leads_its_job = (ranked.c.in_job == 1) & (ranked.c.age <= _MOST_FURTHER_JOBS)
    query = select(ranked).where((ranked.c.place <= most) | leads_its_job).order_by(ranked.c.place)
    tables: dict[tuple[Any, ...], list[ResultRow]] = {key: [] for key in keys}
    for row in connection.execute(query):
        if (key := (row.likeness, row.metric, row.simulated)) in tables:
            tables[key].append(_result_row(row))
    return tables


def _folded_rows(
    connection: Connection, kinds: Sequence[ResultRow]
) -> defaultdict[tuple[str, ...], list[ResultRow]]:
    several = [row for row in kinds if row.rigs > 1]
    fold = results.c.job_id, results.c.kind, results.c.variant, results.c.metric
    place = func.row_number().over(partition_by=fold, order_by=(_AGREES, results.c.rig))
    ranked = (
        select(results, place.label("place"))
        .where(results.c.folded, results.c.job_id.in_({int(row.job_id) for row in several}))
        .where(results.c.metric.in_({row.metric for row in several}))
        .subquery()
    )
    query = select(ranked).where(ranked.c.place <= _MOST_FOLDED).order_by(ranked.c.place)
    found = defaultdict(list)
    for row in map(_result_row, connection.execute(query)):
        found[_fold_of(row)].append(row)
    return found


def _fold_of(row: ResultRow) -> tuple[str, ...]:
    return row.job_id, row.kind, row.variant, row.metric


def _known_values(connection: Connection, name: str) -> list[str]:
    pairs = connection.execute(select(results.c.job_id, results.c[name]).distinct())
    return sorted(_in_turns((job_id, value) for job_id, value in pairs)[:_MOST_CHOICES])


def _in_turns(items_of_jobs: Iterable[tuple[int, _Item]]) -> list[_Item]:
    """Gives each job's first item, newest job first, then each job's second, and so on."""
    turns: defaultdict[int, int] = defaultdict(int)
    placed = []
    for job_id, item in items_of_jobs:
        turns[job_id] += 1
        placed.append(((turns[job_id], -job_id), item))
    return list(dict.fromkeys(item for _, item in sorted(placed, key=lambda pair: pair[0])))


def _result_row(row: Row[*tuple[Any, ...]]) -> ResultRow:
    """A column that an earlier version did not fill has its field's default."""
    values: dict[str, Any] = row._asdict() | {"job_id": str(row.job_id)}
    known = (f for f in fields(ResultRow) if values[f.name] is not None or f.default is MISSING)
    return ResultRow(**{field.name: values[field.name] for field in known})
