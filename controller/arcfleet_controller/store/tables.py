"""The schema. A change here needs a migration in migrations/versions."""

from sqlalchemy import (
    JSON,
    Boolean,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    false,
)

metadata = MetaData()

members = Table(
    "members",
    metadata,
    Column("name", Text, primary_key=True),
    Column("role", Text, nullable=False),
    # Null once revoked. The row stays, so that a stranger cannot take over the name's history.
    Column("token_hash", Text, unique=True),
    Column("joined_at", Double, nullable=False),
)
invites = Table(
    "invites",
    metadata,
    Column("id", Text, primary_key=True),
    Column("secret_hash", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("role", Text, nullable=False),
    Column("uses_left", Integer, nullable=False),
    Column("expires_at", Double, nullable=False),
)
rigs = Table(
    "rigs",
    metadata,
    Column("name", Text, primary_key=True),
    Column("info", LargeBinary, nullable=False),  # RigInfo
    Column("last_seen", Double, nullable=False),
    # By submitter: the weighted seconds by which they are ahead of a newcomer on this rig.
    Column("shares", JSON(none_as_null=True)),
)
jobs = Table(
    "jobs",
    metadata,
    Column("id", Integer, primary_key=True, autoincrement=False),
    # Chosen by the client, so that a submission that is sent again makes no second job.
    Column("submission", Text, nullable=False, unique=True),
    Column("name", Text, nullable=False),
    Column("description", Text, nullable=False),
    Column("state", Text, nullable=False, index=True),
    Column("reason", Text, nullable=False),
    Column("submitter", Text, nullable=False),
    Column("submitted_at", Double, nullable=False),
    Column("ended_at", Double),
    # Its rows are in `results`; its logs and series have been dropped.
    Column("summarised", Boolean, nullable=False),
    Column("pruned", Boolean, nullable=False),
    Column("source", LargeBinary, nullable=False),
    Column("plan", LargeBinary, nullable=False),  # JobPlan
    # The rigs that passed their seat on, and get no other.
    Column("spent", JSON(none_as_null=True)),
    # By rig, for a job that one machine ran alone. It is null for a job of the fleet.
    Column("policies", JSON(none_as_null=True)),
)
# Their ids are never given out again.
deleted_jobs = Table(
    "deleted_jobs", metadata, Column("id", Integer, primary_key=True, autoincrement=False)
)
seats = Table(
    "seats",
    metadata,
    Column("job_id", Integer, ForeignKey("jobs.id"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("selector", Integer, nullable=False),
    Column("kind", Text, nullable=False),
    Column("rig", Text, nullable=False),
    Column("open", Boolean, nullable=False),
    Column("reason", Text, nullable=False),
    # The address and the name of each card. It is null in a seat that version 0.1 saved.
    Column("cards", JSON(none_as_null=True)),
)
trials = Table(
    "trials",
    metadata,
    Column("id", Text, primary_key=True),
    Column("job_id", Integer, ForeignKey("jobs.id"), nullable=False),
    Column("rig", Text, nullable=False),
    Column("selector", Integer, nullable=False),
    Column("round", Integer, nullable=False),
    Column("position", Integer, nullable=False),
    Column("variant", Text, nullable=False),
    # The rig's result would still count. Neither awaited nor with an outcome: it never began.
    Column("awaited", Boolean, nullable=False, index=True),
    Column("outcome", Text),  # after the output check
    Column("cause", Text, nullable=False),
    Column("ended_at", Double),
    Column("result", LargeBinary),  # TrialResult as the rig sent it, less the log
    Column("log", LargeBinary),
    # It is true while the outcome is the controller's guess, and the rig has not said otherwise.
    Column("presumed", Boolean, index=True),
    Index("ix_trials_job_outcome", "job_id", "outcome"),
    Index("ix_trials_job_rig_round", "job_id", "rig", "round"),
    # This covers a report's query, so that SQLite need not read rows that large results scatter.
    # It is empty on PostgreSQL, which stores results apart and cannot index a long variant's name.
    Index(
        "ix_trials_place",
        *("job_id", "rig", "round", "position", "id", "selector", "variant", "outcome"),
        postgresql_where=false(),
    ),
    Index("ix_trials_rig_ended", "rig", "ended_at"),
)
# briefs.Brief. It can be recomputed from the trial's result, and not every trial has one.
trial_briefs = Table(
    "trial_briefs",
    metadata,
    Column("trial_id", Text, ForeignKey("trials.id"), primary_key=True),
    *(Column(name, LargeBinary, nullable=False) for name in ("fingerprint", "metrics", "rest")),
)
# A differing result that came after the one that counts.
late_results = Table(
    "late_results",
    metadata,
    Column("trial_id", Text, ForeignKey("trials.id"), primary_key=True),
    Column("received_at", Double, nullable=False),
    Column("result", LargeBinary, nullable=False),
)
# view.ResultRow. It can be recomputed from the trials.
results = Table(
    "results",
    metadata,
    Column("job_id", Integer, ForeignKey("jobs.id"), nullable=False, index=True),
    Column("ended_at", Double, nullable=False),
    *(Column(name, Double) for name in ("value", "ratio", "low", "high")),
    Column("simulated", Boolean, nullable=False),
    *(Column(name, Text, nullable=False, index=True) for name in ("model", "engine", "hardware")),
    *(
        Column(name, Text, nullable=False)
        for name in ("job_name", "rig", "variant", "args", "likeness", "metric", "baseline")
    ),
    *(Column(name, Text, nullable=False) for name in ("verdict", "check")),
    # These are null in a row of an earlier version, until its job is summarised again.
    *(Column(name, Text) for name in ("failure", "method")),
    *(Column(name, Boolean) for name in ("negligible", "main", "folded")),
    *(Column(name, Text) for name in ("kind", "outlier")),
    *(Column(name, Double) for name in ("lowest", "highest")),
    Column("rigs", Integer),
)
tracks = Table(
    "tracks",
    metadata,
    Column("name", Text, primary_key=True),
    Column("submitter", Text, nullable=False),
    Column("source", LargeBinary, nullable=False),
    # The TrackStatus fields that its file gives.
    Column("settings", LargeBinary, nullable=False),
    Column("paused", Boolean, nullable=False),
    Column("due_at", Double, nullable=False),
    # tracking.history.History, less its points and findings.
    Column("history", JSON, nullable=False),
)
track_runs = Table(
    "track_runs",
    metadata,
    Column("track", Text, ForeignKey("tracks.name"), primary_key=True),
    Column("number", Integer, primary_key=True),
    # Its jobs' submissions begin with this, so a job that is submitted again makes no second one.
    Column("key", Text, nullable=False),
    Column("started_at", Double, nullable=False),
    Column("ended_at", Double, index=True),
    Column("reason", Text, nullable=False),
    # While it is open: what it has pinned, and its jobs with what each showed.
    Column("progress", JSON(none_as_null=True)),
)
# tracking.history.Point
track_points = Table(
    "track_points",
    metadata,
    Column("track", Text, ForeignKey("tracks.name"), nullable=False),
    Column("job", Integer, ForeignKey("jobs.id"), nullable=False, index=True),
    *(Column(name, Integer, nullable=False) for name in ("run", "order")),
    *(Column(name, Text, nullable=False) for name in ("rig", "kind", "version", "metric")),
    Column("time", Double, nullable=False),
    Column("value", Double),
    Column("outcome", Text, nullable=False),
    Column("drivers", JSON, nullable=False),
    Column("simulated", Boolean, nullable=False),
    Index("ix_track_points_run", "track", "run"),
)
track_findings = Table(
    "track_findings",
    metadata,
    Column("track", Text, ForeignKey("tracks.name"), primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("finding", JSON, nullable=False),  # tracking.history.Finding
)
# The outbox. A finding gets a row for each target, in the transaction that stores the finding.
notices = Table(
    "notices",
    metadata,
    Column("track", Text, ForeignKey("tracks.name"), primary_key=True),
    Column("finding", Integer, primary_key=True),
    Column("target", Text, primary_key=True),
    Column("attempts", Integer, nullable=False),
    # When it is next tried. It is null once it has been delivered or given up.
    Column("due_at", Double, index=True),
    Column("delivered_at", Double),
    Column("error", Text),
)
