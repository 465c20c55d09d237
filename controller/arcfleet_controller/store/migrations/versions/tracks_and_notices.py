"""Tracks have runs, points and findings, and their notices wait in an outbox."""

import sqlalchemy as sa
from alembic import op

revision = "6"
down_revision = "5"


def upgrade() -> None:
    op.create_table(
        "tracks",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("submitter", sa.Text, nullable=False),
        sa.Column("source", sa.LargeBinary, nullable=False),
        sa.Column("settings", sa.LargeBinary, nullable=False),
        sa.Column("paused", sa.Boolean, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("history", sa.JSON, nullable=False),
    )
    op.create_table(
        "track_runs",
        sa.Column("track", sa.Text, sa.ForeignKey("tracks.name"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("key", sa.Text, nullable=False),
        sa.Column("started_at", sa.Double, nullable=False),
        sa.Column("ended_at", sa.Double, index=True),
        sa.Column("reason", sa.Text, nullable=False),
        sa.Column("progress", sa.JSON(none_as_null=True)),
    )
    op.create_table(
        "track_points",
        sa.Column("track", sa.Text, sa.ForeignKey("tracks.name"), nullable=False),
        sa.Column("job", sa.Integer, sa.ForeignKey("jobs.id"), nullable=False, index=True),
        *(sa.Column(name, sa.Integer, nullable=False) for name in ("run", "order")),
        *(sa.Column(n, sa.Text, nullable=False) for n in ("rig", "kind", "version", "metric")),
        sa.Column("time", sa.Double, nullable=False),
        sa.Column("value", sa.Double),
        sa.Column("outcome", sa.Text, nullable=False),
        sa.Column("drivers", sa.JSON, nullable=False),
        sa.Column("simulated", sa.Boolean, nullable=False),
        sa.Index("ix_track_points_run", "track", "run"),
    )
    op.create_table(
        "track_findings",
        sa.Column("track", sa.Text, sa.ForeignKey("tracks.name"), primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("finding", sa.JSON, nullable=False),
    )
    op.create_table(
        "notices",
        sa.Column("track", sa.Text, sa.ForeignKey("tracks.name"), primary_key=True),
        sa.Column("finding", sa.Integer, primary_key=True),
        sa.Column("target", sa.Text, primary_key=True),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("due_at", sa.Double, index=True),
        sa.Column("delivered_at", sa.Double),
        sa.Column("error", sa.Text),
    )
