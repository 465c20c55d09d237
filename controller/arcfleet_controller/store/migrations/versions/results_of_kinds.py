"""A result row may stand for several rigs of one kind, or be folded under such a row."""

import sqlalchemy as sa
from alembic import op

revision = "8"
down_revision = "7"


def upgrade() -> None:
    op.add_column("results", sa.Column("folded", sa.Boolean))
    for name in ("kind", "outlier"):
        op.add_column("results", sa.Column(name, sa.Text))
    for name in ("lowest", "highest"):
        op.add_column("results", sa.Column(name, sa.Double))
    op.add_column("results", sa.Column("rigs", sa.Integer))
