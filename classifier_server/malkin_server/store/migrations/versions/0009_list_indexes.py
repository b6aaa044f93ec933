"""Add the indexes of the console's lists, jobs' causes and outcomes, and verdicts' changes."""

import sqlalchemy as sa
from alembic import op

revision = "0009"
down_revision = "0008"

_INDEXES = (
    ("samples", "time", "account_id created_at id kind tlp family_key"),
    ("samples", "label", "account_id family_key created_at id kind tlp"),
    ("withdrawals", "time", "account_id withdrawn_at id kind completed_at sample"),
    ("jobs", "time", "created_at id state task requested_by cause"),
)
_CHANGE_INDEXES = (
    ("time", "account_id position change name previous"),
    ("name", "account_id name change position"),
    ("previous", "account_id previous change position"),
)


def upgrade() -> None:
    op.add_column("jobs", sa.Column("cause", sa.Text))
    op.add_column("jobs", sa.Column("outcomes", sa.JSON, nullable=False, server_default="{}"))
    _fill_outcomes(op.get_bind())
    for table, order, columns in _INDEXES:
        op.create_index(f"ix_{table}_by_{order}", table, columns.split())
    op.add_column("verdicts", sa.Column("change", sa.Integer))
    op.drop_index("ix_verdicts_position")
    changed = sa.text("position IS NOT NULL")
    for order, columns in _CHANGE_INDEXES:
        op.create_index(
            f"ix_verdicts_changed_by_{order}",
            "verdicts",
            columns.split(),
            sqlite_where=changed,
            postgresql_where=changed,
        )


def _fill_outcomes(connection: sa.Connection) -> None:
    jobs = sa.table(
        "jobs", sa.column("id"), sa.column("report", sa.JSON), sa.column("outcomes", sa.JSON)
    )
    # One at a time, since a report can be large.
    for job_id in connection.scalars(sa.select(jobs.c.id)).all():
        this = jobs.c.id == job_id
        report = connection.execute(sa.select(jobs.c.report).where(this)).scalar_one()
        outcomes = {
            kind: {name: entry.get(name) for name in ("promoted", "reason", "version")}
            for kind, entry in report.items()
        }
        connection.execute(jobs.update().where(this).values(outcomes=outcomes))
