"""Add the shared ledger."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.create_table(
        "ledger_entries",
        sa.Column("account_id", sa.Integer(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("position", sa.BigInteger(), primary_key=True),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("is_erasure", sa.Boolean(), nullable=False),
        sa.Column("user_name", sa.Text()),
        sa.Column("sealed", sa.LargeBinary()),
    )
    op.create_index("ix_ledger_entries_id", "ledger_entries", ["account_id", "id"])
    op.create_table(
        "ledger_writes",
        sa.Column("account_id", sa.Integer(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("last", sa.BigInteger(), primary_key=True),
        sa.Column("first", sa.BigInteger(), nullable=False),
    )
