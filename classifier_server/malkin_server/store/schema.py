"""The tables. A change here needs a migration, which a test checks. Times are Unix seconds."""

from typing import Any

import sqlalchemy as sa

metadata = sa.MetaData()

# SQLite numbers rows by itself only for a key that is spelt INTEGER.
_Serial = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _table(name: str, *parts: Any, **options: Any) -> sa.Table:
    return sa.Table(name, metadata, *parts, **options)


def _required(name: str, *details: Any, **options: Any) -> sa.Column[Any]:
    return sa.Column(name, *details, nullable=False, **options)


def _sample(**options: Any) -> sa.Column[int]:
    key = sa.ForeignKey("samples.number", ondelete="CASCADE")
    return _required("sample", sa.BigInteger, key, **options)


accounts = _table(
    "accounts",
    _required("id", sa.Integer, primary_key=True),
    _required("key", sa.Text, unique=True),
    _required("name", sa.Text),
    _required("role", sa.Text),
    _required("samples", sa.BigInteger),
    _required("quota", sa.BigInteger),
    _required("rate_limit", sa.BigInteger),
    _required("revoked", sa.Boolean),
    _required("created_at", sa.Double),
    # Whether portable models may learn from its amber samples.
    _required("portable", sa.Boolean, server_default=sa.false()),
)

# `key` is the name without case or spaces.
users = _table(
    "users",
    _required("id", sa.Text, primary_key=True),
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id")),
    _required("key", sa.Text),
    _required("name", sa.Text),
    _required("scope", sa.Text),
    sa.Column("invited_by", sa.Text),
    _required("created_at", sa.Double),
    sa.Column("expires_at", sa.Double),
    sa.Index("ix_users_key", "account_id", "key", unique=True),
)

tokens = _table(
    "tokens",
    _required("hash", sa.Text, primary_key=True),
    _required("id", sa.Text, index=True, unique=True),
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), index=True),
    _required("origin", sa.Text),
    # A session, and a rotated token until its first use, end with the token that asked for them.
    sa.Column("parent_id", sa.Text),
    sa.Column("created_at", sa.Double),
    # A rotated token ends the one before it on first use, so a lost reply locks nobody out.
    _required("supersedes", sa.Boolean),
    sa.Column("expires_at", sa.Double),
    _required("user_id", sa.Text, sa.ForeignKey("users.id"), index=True),
    # Only a pipeline's token has these two. Any token is bound by its user's scope and expiry.
    sa.Column("label", sa.Text),
    sa.Column("scope", sa.Text),
)

# `name` is the account's. `inviter_id` is the user who made it, `by_manager` or as an admin.
invitations = _table(
    "invitations",
    _required("hash", sa.Text, primary_key=True),
    _required("id", sa.Text, index=True, unique=True),
    _required("name", sa.Text),
    _required("role", sa.Text),
    _required("purpose", sa.Text),
    sa.Column("invited_by", sa.Text),
    _required("expires_at", sa.Double),
    sa.Column("used_at", sa.Double),
    _required("user", sa.Text),
    _required("scope", sa.Text),
    sa.Column("inviter_id", sa.Text),
    sa.Column("access_expires_at", sa.Double),
    _required("by_manager", sa.Boolean, server_default=sa.false()),
)

# Most entries are uploads, whose details are only counts. A search for text passes them over.
AUDIT_HAS_TEXT = "action <> 'upload'"

# Triggers refuse to update or delete these rows.
audit_log = _table(
    "audit_log",
    _required("number", _Serial, primary_key=True),
    _required("at", sa.Double, index=True),
    _required("actor", sa.Text),
    _required("action", sa.Text),
    _required("detail", sa.JSON),
    sa.Column("user", sa.Text),
    sa.Column("token", sa.Text),
    sa.Index("ix_audit_log_actor", "actor", "number"),
    sa.Index("ix_audit_log_user", "user", "number"),
    sa.Index("ix_audit_log_action", "action", "number"),
    sa.Index("ix_audit_log_actor_action", "actor", "action", "number"),
    sa.Index(
        "ix_audit_log_text",
        "number",
        sqlite_where=sa.text(AUDIT_HAS_TEXT),
        postgresql_where=sa.text(AUDIT_HAS_TEXT),
    ),
    sqlite_autoincrement=True,
)


# Owners see only `id`: `number` would tell them how much others upload.
# No model has seen a sample before its `first_revision`; `revision` is its latest change.
# `file_id` and the times are those of `SampleState`. `file_guessed` says that only an equal tensor
# tied the sample to its file. `former_tlp` is the strictest TLP that release 0.1.0 may have
# overwritten when it took two files for one sample.
samples = _table(
    "samples",
    _required("number", _Serial, primary_key=True),
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id")),
    _required("id", sa.Text),
    _required("kind", sa.Text),
    sa.Column("family", sa.Text),
    sa.Column("family_key", sa.Text),
    _required("tlp", sa.Text),
    _required("first_revision", sa.BigInteger),
    _required("revision", sa.BigInteger),
    _required("created_at", sa.Double),
    sa.Column("file_id", sa.Text),
    _required("file_guessed", sa.Boolean, server_default=sa.false()),
    sa.Column("former_tlp", sa.Text),
    _required("family_at", sa.Double, server_default="0"),
    _required("tlp_at", sa.Double, server_default="0"),
    _required("tlp_named_at", sa.Double, server_default="0"),
    _required("asked_at", sa.Double, server_default="0"),
    sa.Index("ix_samples_file", "account_id", "file_id", unique=True),
    sa.Index("ix_samples_id", "account_id", "id", unique=True),
    sa.Index("ix_samples_family", "kind", "family_key"),
    sa.Index("ix_samples_revision", "kind", "revision"),
    sqlite_autoincrement=True,
)

# `digest` covers the account, so equal tensors of two owners have nothing in common.
tensors = _table(
    "tensors",
    _sample(primary_key=True),
    _required("codec_id", sa.Text, sa.ForeignKey("codecs.id"), primary_key=True),
    _required("digest", sa.LargeBinary, index=True),
    _required("scales", sa.LargeBinary),
    _required("codes", sa.LargeBinary),
)

# The ids and file ids of withdrawn samples: no late retry or routine upload may bring them back.
tombstones = _table(
    "tombstones",
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("id", sa.Text, primary_key=True),
    _required("withdrawn_at", sa.Double),
)

# The server never sees the key that an account's file ids are made with, only this check value.
account_keys = _table(
    "account_keys",
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("key_check", sa.Text),
)

# What must leave the models. An id that was stored again has a row for each of its numbers.
withdrawals = _table(
    "withdrawals",
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("id", sa.Text, primary_key=True),
    _required("kind", sa.Text),
    _required("sample", sa.BigInteger, primary_key=True),
    _required("may_have_trained", sa.Boolean),
    _required("first_revision", sa.BigInteger),
    _required("revision", sa.BigInteger),
    _required("withdrawn_at", sa.Double),
    sa.Column("completed_at", sa.Double),
    sa.Index("ix_withdrawals_pending", "kind", "completed_at"),
    sa.Index("ix_withdrawals_revision", "kind", "revision"),
)


# Maps each spelling's key to the family's name; several keys with one name are aliases.
# A family's own name always has a row. `spelling` is the key as it was first written.
families = _table(
    "families",
    _required("kind", sa.Text, primary_key=True),
    _required("key", sa.Text, primary_key=True),
    _required("name", sa.Text),
    _required("spelling", sa.Text),
    sa.Index("ix_families_aliases", "name", "kind"),
)

# The admin's merges, renamings and splits, with what each moved.
family_changes = _table(
    "family_changes",
    _required("number", sa.Integer, primary_key=True),
    _required("kind", sa.Text),
    _required("action", sa.Text),
    _required("summary", sa.Text),
    _required("moves", sa.JSON),
    _required("actor", sa.Text),
    _required("at", sa.Double),
    sa.Column("undone_at", sa.Double),
    sqlite_autoincrement=True,
)


# The admin's clean programs. `content` is a summary, which any codec of the kind can encode.
background = _table(
    "background",
    _required("digest", sa.Text, primary_key=True),
    _required("kind", sa.Text, index=True),
    _required("content", sa.LargeBinary),
)

codecs = _table(
    "codecs",
    _required("id", sa.Text, primary_key=True),
    _required("kind", sa.Text),
    _required("method", sa.Text),
    _required("created_at", sa.Double),
    _required("content", sa.LargeBinary),
)

# `revision` grows by one for each sample that changes. It orders uploads, withdrawals and
# training without trusting any machine's clock.
kinds = _table(
    "kinds",
    _required("kind", sa.Text, primary_key=True),
    _required("codec_id", sa.Text, sa.ForeignKey("codecs.id")),
    sa.Column("model_version", sa.Integer),
    _required("revision", sa.BigInteger),
    _required("changed_at", sa.Double),
    _required("trained_revision", sa.BigInteger),
    _required("trained_at", sa.Double),
    _required("refitted_revision", sa.BigInteger),
    _required("registry_revision", sa.BigInteger),
    # From a rollback until the admin retrains, the server learns nothing new by itself.
    _required("is_rolled_back", sa.Boolean, server_default=sa.false()),
)

# A model saw the store at `revision`. A quick refit keeps networks from `base_revision`.
models = _table(
    "models",
    _required("version", sa.Integer, primary_key=True),
    _required("kind", sa.Text),
    _required("codec_id", sa.Text, sa.ForeignKey("codecs.id")),
    _required("base_revision", sa.BigInteger),
    _required("revision", sa.BigInteger),
    _required("families", sa.JSON),
    _required("promoted", sa.Boolean),
    _required("reason", sa.Text),
    _required("created_at", sa.Double),
    _required("sha256", sa.Text),
    _required("trusted_revision", sa.BigInteger, server_default="0"),
    _required("figures", sa.JSON),
    # These come last, since SQLite reads a row as far as the last column that is asked for.
    _required("report", sa.JSON),
    _required("content", sa.LargeBinary),
    sqlite_autoincrement=True,
)

# `changes` counts changes to what may teach the kind's portable model. `built_for` is the order
# that the last build answered, with a signed file as `content` or the `reason` why there is none.
portable_models = _table(
    "portable_models",
    _required("kind", sa.Text, primary_key=True),
    _required("changes", sa.BigInteger),
    sa.Column("built_for", sa.JSON),
    sa.Column("reason", sa.Text),
    sa.Column("etag", sa.Text),
    sa.Column("content", sa.LargeBinary),
)

jobs = _table(
    "jobs",
    _required("id", sa.Text, primary_key=True),
    _required("task", sa.Text),
    _required("kinds", sa.JSON),
    _required("force", sa.Boolean),
    _required("state", sa.Text, index=True),
    _required("revisions", sa.JSON),
    _required("stages", sa.JSON),
    _required("report", sa.JSON),
    sa.Column("error", sa.Text),
    _required("created_at", sa.Double, index=True),
    sa.Column("started_at", sa.Double),
    sa.Column("finished_at", sa.Double),
    _required("requested_by", sa.Text, server_default="malkin"),
    _required("switch_codec", sa.Boolean, server_default=sa.false()),
    sa.Column("cause", sa.Text),  # What made the server ask.
    # `report` without the models' figures, which grow with the number of families.
    _required("outcomes", sa.JSON, server_default="{}"),
)

# What a job's stages hand each other, generated tensors included. It ends with the job.
artefacts = _table(
    "artefacts",
    _required("job_id", sa.Text, sa.ForeignKey("jobs.id"), primary_key=True),
    _required("kind", sa.Text, primary_key=True),
    _required("stage", sa.Text, primary_key=True),
    _required("content", sa.LargeBinary),
)

# `beats` counts up; others compare it with their own clock, so clocks need not agree.
workers = _table(
    "workers",
    _required("id", sa.Text, primary_key=True),
    _required("beats", sa.BigInteger),
    _required("seen_at", sa.Double),
)


# A label that screening keeps out of training. Rows with one `id` are one quarantine.
# Meanwhile the sample trains as `trusted_family`, if it has one. A `released` row stays, so that
# the admin's decision does.
holds = _table(
    "holds",
    _sample(primary_key=True),
    _required("id", sa.Text, index=True),
    _required("family_key", sa.Text),
    sa.Column("trusted_family", sa.Text),
    _required("cause", sa.Text),
    _required("reason", sa.Text),
    sa.Column("alias_of", sa.Text),
    _required("released", sa.Boolean),
    _required("seen_revision", sa.BigInteger),
    _required("checked_at", sa.Double),
)

# The trusted label of a sample before revision `until`. It stays while a model that old is kept.
earlier_labels = _table(
    "earlier_labels",
    _sample(index=True),
    _required("until", sa.BigInteger, index=True),
    sa.Column("family", sa.Text),
)


# `total` is the running sum of a step's masked vectors: no single one is ever stored.
# `opcodes` are the candidates until `has_vocabulary`, and the vocabulary from then on.
rounds = _table(
    "rounds",
    _required("id", sa.Text, primary_key=True),
    _required("kind", sa.Text),
    _required("side", sa.Integer),
    _required("max_weight", sa.Integer),
    _required("patience", sa.Double),
    _required("state", sa.Text),
    _required("attempt", sa.Integer),
    _required("step", sa.Text),
    _required("has_vocabulary", sa.Boolean),
    sa.Column("codec_id", sa.Text, sa.ForeignKey("codecs.id")),
    sa.Column("reason", sa.Text),
    _required("created_at", sa.Double),
    _required("moved_at", sa.Double),
    _required("deadline", sa.Double),
    _required("opcodes", sa.JSON),
    sa.Column("total", sa.LargeBinary),
    _required("version", sa.Integer, server_default="1"),
)

round_members = _table(
    "round_members",
    _required("round_id", sa.Text, sa.ForeignKey("rounds.id"), primary_key=True),
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("dropped", sa.Boolean),
    _required("present_until", sa.Double),
)

# `content` is a public key, wrapped seals or a release. `digest` outlives it, to know a repeat.
round_messages = _table(
    "round_messages",
    _required("round_id", sa.Text, sa.ForeignKey("rounds.id"), primary_key=True),
    _required("attempt", sa.Integer, primary_key=True),
    _required("step", sa.Text, primary_key=True),
    _required("account_id", sa.Integer, sa.ForeignKey("accounts.id"), primary_key=True),
    _required("digest", sa.LargeBinary),
    sa.Column("content", sa.LargeBinary),
)

# The cohorts whose totals have been released, which later cohorts must not nearly match.
round_releases = _table(
    "round_releases",
    _required("round_id", sa.Text, sa.ForeignKey("rounds.id"), primary_key=True),
    _required("subject", sa.Text, primary_key=True),
    _required("cohort", sa.JSON),
)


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
    sa.Column("change", sa.Integer),  # A `verdicts.Change`.
    sa.Index("ix_verdicts_name", "account_id", "name", "id"),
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


# For the console's lists. Each holds the columns that its list filters on.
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
for _order, _columns in (
    ("time", ("position", "change", "name", "previous")),
    ("name", ("name", "change", "position")),
    ("previous", ("previous", "change", "position")),
):
    sa.Index(
        f"ix_verdicts_changed_by_{_order}",
        *verdicts.c["account_id", *_columns],
        sqlite_where=verdicts.c.position.is_not(None),
        postgresql_where=verdicts.c.position.is_not(None),
    )
sa.Index("ix_jobs_by_time", *jobs.c["created_at", "id", "state", "task", "requested_by", "cause"])


# One row. It lies in the database so that replicas and restored backups have the same.
server_secret = _table("server_secret", _required("value", sa.LargeBinary))
