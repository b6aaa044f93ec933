"""What the console's lists need: an index for each order, and each job's outcome in brief."""

import sqlalchemy as sa

from malkin_server.store.schema import jobs, samples, withdrawals

# `cause` is what made the server ask. `outcomes` is `report` without the models' figures, which
# grow with the number of families.
jobs.append_column(sa.Column("cause", sa.Text))
jobs.append_column(sa.Column("outcomes", sa.JSON, nullable=False, server_default="{}"))

# Each holds the columns that its list filters on, so a filter never has to read the table.
sa.Index(
    "ix_samples_by_time", *samples.c["account_id", "created_at", "id", "kind", "tlp", "family_key"]
)
sa.Index(
    "ix_samples_by_label", *samples.c["account_id", "family_key", "created_at", "id", "kind", "tlp"]
)
sa.Index(
    "ix_withdrawals_by_time",
    *withdrawals.c["account_id", "withdrawn_at", "id", "kind", "completed_at", "sample"],
)
sa.Index("ix_jobs_by_time", *jobs.c["created_at", "id", "state", "task", "requested_by", "cause"])
