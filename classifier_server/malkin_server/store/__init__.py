"""All of the server's SQL. Functions here work inside their caller's transaction."""

from sqlalchemy import Connection

__all__ = ["Connection"]

from malkin_server.store import (  # noqa: F401
    schema_changes,
    schema_console,
    schema_ledger,
    schema_notes,
    schema_people,
    schema_settle,
)
