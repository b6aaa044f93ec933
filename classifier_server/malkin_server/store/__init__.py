"""All of the server's SQL. Functions here work inside their caller's transaction."""

from sqlalchemy import Connection

__all__ = ["Connection"]
