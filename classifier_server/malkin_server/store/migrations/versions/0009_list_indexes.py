"""Add the indexes of the console's lists, and each job's cause and brief outcomes."""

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


def upgrade() -> None:
    op.add_column("jobs", sa.Column("cause", sa.Text))
    op.add_column("jobs", sa.Column("outcomes", sa.JSON, nullable=False, server_default="{}"))
    _fill_outcomes(op.get_bind())
    for table, order, columns in _INDEXES:
        op.create_index(f"ix_{table}_by_{order}", table, columns.split())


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
