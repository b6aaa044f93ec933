"""The tables of stored verdicts."""

import sqlalchemy as sa

from malkin_server.store.schema import _required, _sample, _table, samples

# Always true. SQLite uses the index below only for queries that repeat it, and would otherwise
# prefer it for looking up a few ids, reading all of an account's samples each time.
FOR_SWEEPS = samples.c.kind != sa.literal_column("''")
sa.Index(
    "ix_samples_sweep",
    *samples.c["account_id", "kind", "revision", "number"],
    sqlite_where=FOR_SWEEPS,
)

# The names of each sample's verdicts, and none of their numbers: `name` now, `previous` before its
# latest change, and `first` at its upload. While the served model cannot read the sample, `name`
# is the last that it had, and not `is_current`. Only a sample that has changed has a `position`.
verdicts = _table(
    "verdicts",
    _sample(primary_key=True),
    _required("account_id", sa.Integer),
    _required("id", sa.Text),
    _required("name", sa.Text),
    _required("is_current", sa.Boolean),
    sa.Column("first", sa.Text),
    sa.Column("previous", sa.Text),
    sa.Column("changed_at", sa.Double),
    sa.Column("position", sa.BigInteger),
    sa.Index("ix_verdicts_name", "account_id", "name", "id"),
    sa.Index("ix_verdicts_position", "account_id", "position"),
)

# The runs of positions that an account's changes were given. They start from the time, so a
# restored backup never gives out again those that it has lost.
verdict_positions = _table(
    "verdict_positions",
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("last", sa.BigInteger, primary_key=True),
    _required("first", sa.BigInteger),
)

# How far a model has got with an account's samples: see `Sweep`.
sweeps = _table(
    "sweeps",
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("kind", sa.Text, primary_key=True),
    _required("model_version", sa.Integer),
    _required("registry_revision", sa.BigInteger),
    _required("revision", sa.BigInteger),
    _required("spans", sa.JSON),
    _required("waiting", sa.BigInteger),
)
