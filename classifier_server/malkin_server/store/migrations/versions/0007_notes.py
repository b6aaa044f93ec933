"""Notes to the holders of samples."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    sample = sa.ForeignKey("samples.number", ondelete="SET NULL")
    op.create_table(
        "notes",
        sa.Column("id", sa.Text(), primary_key=True),
        sa.Column(
            "asker_id", sa.Integer(), sa.ForeignKey("accounts.id"), nullable=False, index=True
        ),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("sample", sa.BigInteger(), sample, index=True),
        sa.Column("family", sa.Text()),
        sa.Column("family_key", sa.Text()),
        sa.Column("text", sa.Text()),
        sa.Column("digest", sa.Text()),
        sa.Column("asked_at", sa.Double(), nullable=False, index=True),
    )
    note = sa.ForeignKey("notes.id", ondelete="CASCADE")
    op.create_table(
        "note_replies",
        sa.Column("note_id", sa.Text(), note, primary_key=True),
        sa.Column("holder_id", sa.Integer(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("user", sa.Text(), nullable=False),
        sa.Column("text", sa.Text()),
        sa.Column("is_new", sa.Boolean(), nullable=False),
        sa.Column("replied_at", sa.Double(), nullable=False),
    )
    op.create_table(
        "note_mutes",
        sa.Column("holder_id", sa.Integer(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("asker_id", sa.Integer(), sa.ForeignKey("accounts.id"), primary_key=True),
        sa.Column("muted_at", sa.Double(), nullable=False),
    )
    op.create_index("ix_families_aliases", "families", ["name", "kind"])
