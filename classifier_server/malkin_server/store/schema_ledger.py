"""The shared ledger's tables."""

import sqlalchemy as sa

from malkin_server.store.schema import _required, _table

# An account's entries, in the order of their arrival. `id` is the sample's, and only the account's
# machines can read `sealed`. An erasure stands where a sample's entries were deleted.
ledger_entries = _table(
    "ledger_entries",
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("position", sa.BigInteger, primary_key=True),
    _required("id", sa.Text),
    _required("is_erasure", sa.Boolean),
    sa.Column("user_name", sa.Text),
    sa.Column("sealed", sa.LargeBinary),
    sa.Index("ix_ledger_entries_id", "account_id", "id"),
)

# The positions that each write gave out. A reader at any other has seen what a restore has lost.
ledger_writes = _table(
    "ledger_writes",
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("last", sa.BigInteger, primary_key=True),
    _required("first", sa.BigInteger),
)
