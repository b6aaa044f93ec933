"""The tables of disputed labels, and of the admin's rulings on them."""

import sqlalchemy as sa

from malkin_server.store.schema import _required, _sample, _table

# Near-copies that a training found under different labels. Rows with one `id` are one conflict.
conflicts = _table(
    "conflicts",
    _sample(primary_key=True),
    _required("id", sa.Text, index=True),
    _required("kind", sa.Text),
    _required("found_at", sa.Double),
)

# The samples whose labels the label check kept out of the last training that examined them.
set_aside = _table(
    "set_aside",
    _sample(primary_key=True),
    _required("kind", sa.Text),
    _required("found_at", sa.Double),
)

# `subject` is the id of a conflict, a quarantine or a cluster. `revision` is the kind's, from when
# the ruling was made or undone.
rulings = _table(
    "rulings",
    _required("id", sa.Text, primary_key=True),
    _required("kind", sa.Text),
    _required("action", sa.Text),
    _required("subject", sa.Text),
    sa.Column("family", sa.Text),
    _required("summary", sa.Text),
    _required("revision", sa.BigInteger),
    _required("actor", sa.Text),
    _required("at", sa.Double, index=True),
    sa.Column("undone_at", sa.Double),
    sa.Index("ix_rulings_revision", "kind", "revision"),
)

# What a sample trains as in place of its owner's label, from revision `since`. Without a `family`
# it does not train. Only its latest row counts; the others return if that ruling is undone.
ruled_labels = _table(
    "ruled_labels",
    _sample(primary_key=True),
    _required("ruling_id", sa.Text, sa.ForeignKey("rulings.id"), primary_key=True, index=True),
    _required("kind", sa.Text),
    sa.Column("family", sa.Text),
    sa.Column("family_key", sa.Text),
    sa.Column("reason", sa.Text),
    _required("since", sa.BigInteger),
    _required("is_latest", sa.Boolean),
    sa.Index("ix_ruled_labels_family", "kind", "family_key"),
)
