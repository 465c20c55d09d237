"""A review finds a rig's latest rounds by an index, and a report reads briefs of most results."""

import sqlalchemy as sa
from alembic import op

revision = "7"
down_revision = "6"


def upgrade() -> None:
    op.drop_index("ix_trials_job_rig", "trials")
    op.create_index("ix_trials_job_rig_round", "trials", ["job_id", "rig", "round"])
    place = ["job_id", "rig", "round", "position", "id", "selector", "variant", "outcome"]
    op.create_index("ix_trials_place", "trials", place, postgresql_where=sa.false())
    op.create_table(
        "trial_briefs",
        sa.Column("trial_id", sa.Text, sa.ForeignKey("trials.id"), primary_key=True),
        sa.Column("fingerprint", sa.LargeBinary, nullable=False),
        sa.Column("metrics", sa.LargeBinary, nullable=False),
        sa.Column("rest", sa.LargeBinary, nullable=False),
    )
