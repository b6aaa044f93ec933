"""Copy every table from one database to an empty one. Either may be SQLite or PostgreSQL."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import ConflictError, MalkinError
from malkin_server import crypto
from malkin_server.store import schema
from malkin_server.store.migrations import migrate, require_current

# A running job repeats its stages, and workers announce themselves again.
_LEFT_BEHIND = (schema.artefacts, schema.workers)


def copy_store(source: sa.Connection, target: sa.Connection) -> None:
    """Copy and verify every table. A failure rolls `target` back, so it is never half full."""
    require_current(source)
    migrate(target)
    tables = schema.metadata.sorted_tables
    known = {"alembic_version", *schema.metadata.tables}
    if unknown := {*sa.inspect(target).get_table_names()} - known:
        raise ConflictError(f"the database has other tables, such as {min(unknown)}: use a new one")
    if any(target.scalar(sa.select(sa.exists().select_from(table))) for table in tables):
        raise ConflictError(
            "the database is in use for a server's data, which malkin never overwrites: "
            "give an empty --home or --database"
        )
    for table in (table for table in tables if table not in _LEFT_BEHIND):
        written = 0
        for rows in _parts(source, table):
            target.execute(table.insert(), [row._asdict() for row in rows])
            written += _checksum(rows)
        if written != sum(map(_checksum, _parts(target, table))):
            raise MalkinError(f"the copy of the table {table.name} differs from its original")
        if table.autoincrement_column is not None:
            _copy_counter(source, target, table.autoincrement_column)


def _parts(connection: sa.Connection, table: sa.Table) -> Iterator[Sequence[sa.Row[Any]]]:
    size = 1 if any(isinstance(column.type, sa.LargeBinary) for column in table.columns) else 512
    if table in (schema.samples, schema.tensors, schema.ledger_entries, schema.verdicts):
        size = 4096  # Only these tables are both long and made of short rows.
    return connection.execute(table.select(), execution_options={"yield_per": size}).partitions()


def _checksum(rows: Sequence[sa.Row[Any]]) -> int:
    """Add up the rows' digests, since the two databases need not return rows in one order."""
    return sum(
        int.from_bytes(crypto.checksum(json.dumps(tuple(row), default=bytes.hex).encode()))
        for row in rows
    )


def _copy_counter(source: sa.Connection, target: sa.Connection, key: sa.Column[Any]) -> None:
    """Copy a table's counter, so that a deleted row's number is never given out again."""
    names = {"table": key.table.name, "key": key.name}
    sequence = "pg_get_serial_sequence(:table, :key)"
    if source.dialect.name == "sqlite":
        query = "SELECT seq FROM sqlite_sequence WHERE name = :table"
    else:
        query = f"SELECT pg_sequence_last_value({sequence})"
    counted = source.scalar(sa.text(query), names), source.scalar(sa.select(sa.func.max(key)))
    if not (last := max(count or 0 for count in counted)):
        return
    if target.dialect.name == "sqlite":
        statements = [
            "DELETE FROM sqlite_sequence WHERE name = :table",
            "INSERT INTO sqlite_sequence VALUES (:table, :last)",
        ]
    else:
        statements = [f"SELECT setval({sequence}, :last)"]
    for statement in statements:
        target.execute(sa.text(statement), names | {"last": last})
