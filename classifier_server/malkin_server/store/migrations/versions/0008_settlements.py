"""Add disputed labels, and the admin's rulings on them."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0008"
down_revision = "0007"


def upgrade() -> None:
    op.create_table(
        "conflicts",
        _sample(),
        _required("id", sa.Text(), index=True),
        _required("kind", sa.Text()),
        _required("found_at", sa.Double()),
    )
    op.create_table(
        "set_aside", _sample(), _required("kind", sa.Text()), _required("found_at", sa.Double())
    )
    op.create_table(
        "rulings",
        _required("id", sa.Text(), primary_key=True),
        _required("kind", sa.Text()),
        _required("action", sa.Text()),
        _required("subject", sa.Text()),
        sa.Column("family", sa.Text()),
        _required("summary", sa.Text()),
        _required("revision", sa.BigInteger()),
        _required("actor", sa.Text()),
        _required("at", sa.Double(), index=True),
        sa.Column("undone_at", sa.Double()),
        sa.Index("ix_rulings_revision", "kind", "revision"),
    )
    op.create_table(
        "ruled_labels",
        _sample(),
        _required(
            "ruling_id", sa.Text(), sa.ForeignKey("rulings.id"), primary_key=True, index=True
        ),
        _required("kind", sa.Text()),
        sa.Column("family", sa.Text()),
        sa.Column("family_key", sa.Text()),
        sa.Column("reason", sa.Text()),
        _required("since", sa.BigInteger()),
        _required("is_latest", sa.Boolean()),
        sa.Index("ix_ruled_labels_family", "kind", "family_key"),
    )


def _required(name: str, *details: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *details, nullable=False, **options)


def _sample() -> sa.Column[Any]:
    key = sa.ForeignKey("samples.number", ondelete="CASCADE")
    return _required("sample", sa.BigInteger(), key, primary_key=True)
