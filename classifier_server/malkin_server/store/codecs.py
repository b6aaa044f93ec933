"""Codecs, and how far owners have moved to the current ones."""

import time

import sqlalchemy as sa

from malkin_core.codecs.codec import Codec
from malkin_core.errors import NotFoundError
from malkin_core.kinds import Kind
from malkin_core.wire.training import Unsynced
from malkin_server.store import audit, kinds, schema
from malkin_server.store.schema import accounts, codecs, samples, tensors


def add_kind(connection: sa.Connection, codec: Codec) -> None:
    """Begin to keep a kind that the database lacks, with this as its first codec."""
    _add(connection, codec)
    counters = {c.name: 0 for c in schema.kinds.columns if not (c.nullable or c.server_default)}
    connection.execute(schema.kinds.insert(), counters | {"kind": codec.kind, "codec_id": codec.id})


def activate(connection: sa.Connection, actor: str, codec: Codec) -> None:
    """Make this the codec of new uploads. The served model keeps its own."""
    _add(connection, codec)
    facts = {"id": codec.id, "old_id": kinds.states(connection)[codec.kind].codec_id}
    kinds.update(connection, codec.kind, codec_id=codec.id)
    audit.record(connection, actor, "set-codec", kind=codec.kind, method=codec.method, **facts)


def content(connection: sa.Connection, codec_id: str) -> bytes:
    found: bytes | None = connection.scalar(sa.select(codecs.c.content).filter_by(id=codec_id))
    if found is None:
        raise NotFoundError(
            f"unknown codec {codec_id}: encode the sample again with this server's codec"
        )
    return found


def load(connection: sa.Connection, codec_id: str) -> Codec:
    return Codec.from_bytes(content(connection, codec_id))


def current(connection: sa.Connection) -> list[Codec]:
    return [load(connection, state.codec_id) for state in kinds.states(connection).values()]


def is_synced() -> sa.ColumnElement[bool]:
    """Whether a row of `samples` has a tensor under its kind's current codec."""
    current = schema.kinds.c.kind == samples.c.kind, tensors.c.codec_id == schema.kinds.c.codec_id
    return sa.exists().where(tensors.c.sample == samples.c.number, *current).correlate(samples)


def unsynced(connection: sa.Connection) -> list[Unsynced]:
    rows = connection.execute(
        sa.select(accounts.c.name, samples.c.kind, sa.func.count())
        .join_from(samples, accounts)
        .where(~is_synced(), kinds.is_known(samples.c.kind))
        .group_by(accounts.c.name, samples.c.kind)
        .order_by(accounts.c.name, samples.c.kind)
    )
    return [Unsynced(owner, Kind(kind), count) for owner, kind, count in rows]


def _add(connection: sa.Connection, codec: Codec) -> None:
    if not connection.scalar(sa.select(codecs.c.id).where(codecs.c.id == codec.id)):
        row = {"id": codec.id, "kind": codec.kind, "method": codec.method}
        connection.execute(
            codecs.insert().values(created_at=time.time(), content=codec.to_bytes(), **row)
        )
