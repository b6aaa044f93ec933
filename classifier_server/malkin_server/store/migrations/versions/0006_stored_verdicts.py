"""Add stored verdicts. A worker fills the tables."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.create_index(
        "ix_samples_sweep",
        "samples",
        ["account_id", "kind", "revision", "number"],
        sqlite_where=sa.text("kind != ''"),
    )
    sample = sa.ForeignKey("samples.number", ondelete="CASCADE")
    op.create_table(
        "verdicts",
        sa.Column("sample", sa.BigInteger(), sample, primary_key=True),
        sa.Column("account_id", sa.Integer(), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("is_current", sa.Boolean(), nullable=False),
        sa.Column("first", sa.Text()),
        sa.Column("previous", sa.Text()),
        sa.Column("changed_at", sa.Double()),
        sa.Column("position", sa.BigInteger()),
        sa.Index("ix_verdicts_name", "account_id", "name", "id"),
        sa.Index("ix_verdicts_position", "account_id", "position"),
    )
    op.create_table(
        "verdict_positions",
        sa.Column("account_id", sa.Integer(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("last", sa.BigInteger(), primary_key=True),
        sa.Column("first", sa.BigInteger(), nullable=False),
    )
    op.create_table(
        "sweeps",
        sa.Column("account_id", sa.Integer(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("kind", sa.Text(), primary_key=True),
        sa.Column("model_version", sa.Integer(), nullable=False),
        sa.Column("registry_revision", sa.BigInteger(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False),
        sa.Column("spans", sa.JSON(), nullable=False),
        sa.Column("waiting", sa.BigInteger(), nullable=False),
    )
