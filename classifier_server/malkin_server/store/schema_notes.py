"""The tables of notes, and of what their holders did with them."""

import sqlalchemy as sa

from malkin_server.store.schema import _required, _table, families

# A note is about a `family`, or about a neighbour's `sample`, which a withdrawal sets to null.
# `digest` recognises a repeated request. A retracted note keeps only what its asker's limit needs.
notes = _table(
    "notes",
    _required("id", sa.Text, primary_key=True),
    _required("asker_id", sa.Integer, sa.ForeignKey("accounts.id"), index=True),
    _required("user", sa.Text),
    sa.Column(
        "sample", sa.BigInteger, sa.ForeignKey("samples.number", ondelete="SET NULL"), index=True
    ),
    sa.Column("family", sa.Text),
    sa.Column("family_key", sa.Text),
    sa.Column("text", sa.Text),
    sa.Column("digest", sa.Text),
    _required("asked_at", sa.Double, index=True),
)

# A holder's answer or, without `text`, its dismissal. `is_new` until the asker has seen an answer.
note_replies = _table(
    "note_replies",
    _required("note_id", sa.Text, sa.ForeignKey("notes.id", ondelete="CASCADE"), primary_key=True),
    _required("holder_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("id", sa.Text),
    _required("user", sa.Text),
    sa.Column("text", sa.Text),
    _required("is_new", sa.Boolean),
    _required("replied_at", sa.Double),
)

note_mutes = _table(
    "note_mutes",
    _required("holder_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("asker_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("muted_at", sa.Double),
)

sa.Index("ix_families_aliases", families.c.name, families.c.kind)
