"""Add to an account's shared ledger, and follow it. The server can read none of its entries."""

from typing import Annotated

from pydantic import Field

from malkin_core.wire import shared_ledger as wire
from malkin_core.wire.accounts import Scope
from malkin_server.actions.context import PageSize, User, needs
from malkin_server.store import identities, shared_ledger

Position = Annotated[int, Field(ge=0, lt=wire.MAX_POSITION, description="The last one read")]


@needs(Scope.UPLOAD)
def list_entries(user: User, limit: PageSize = 100, after: Position = 0) -> wire.EntryPage:
    """One page of entries and erasures, oldest first."""
    return user.fetch(shared_ledger.page, user.caller, after, limit)


@needs(Scope.UPLOAD)
def add_entries(user: User, request: wire.NewEntries) -> wire.EntriesAdded:
    """Add sealed paths to stored samples. Repeating this is safe."""
    with user.write() as connection:
        identities.require_key(connection, user.caller, request.key_check)
        return shared_ledger.add(connection, user.caller, request.entries, request.after)


@needs(Scope.UPLOAD)
def give_reasons(user: User, request: wire.Reasons) -> None:
    """Tell the account's other machines, under seal, why samples were withdrawn."""
    with user.write() as connection:
        identities.require_key(connection, user.caller, request.key_check)
        shared_ledger.give_reasons(connection, user.caller, request.reasons)


@needs(Scope.UPLOAD)
def discard_entries(user: User, request: wire.DamagedEntries) -> None:
    """Delete entries that cannot be opened, and have the machines that wrote them do so again."""
    with user.write() as connection:
        identities.require_key(connection, user.caller, request.key_check)
        shared_ledger.discard(connection, user.caller, request.positions)
