"""Open, steer and take part in codec rounds, in which owners learn a codec together."""

from typing import Annotated

from pydantic import Field

from malkin_core.errors import ConflictError
from malkin_core.kinds import FIRST_KINDS
from malkin_core.wire import rounds as wire
from malkin_core.wire.accounts import Scope
from malkin_server.actions.context import AllKinds, PageSize, ShortId, User, admin_only, needs
from malkin_server.rounds import lifecycle, steps
from malkin_server.store import round_state

Attempt = Annotated[int, Field(ge=1, le=wire.MAX_OWNERS)]


def _caught_up(user: User) -> User:
    """Apply the deadlines that have passed. No timer does that, so every action here must."""
    lifecycle.catch_up(user.server.database)
    return user


@needs(Scope.UPLOAD)
def own_rounds(user: User, limit: PageSize = 10, all_kinds: AllKinds = False) -> list[wire.Round]:
    """The rounds that the caller was asked to: open ones first, then the newest."""
    found = _caught_up(user).fetch(round_state.recent, limit, user.id)
    return [round_ for round_ in found if all_kinds or round_.kind in FIRST_KINDS]


@needs(Scope.UPLOAD)
def own_round(user: User, id: ShortId) -> wire.Round:
    return _caught_up(user).fetch(round_state.get, id, user.id)


@needs(Scope.UPLOAD)
def round_opcodes(user: User, id: ShortId) -> list[str]:
    """The opcodes to count or, once they are counted, the vocabulary."""
    with _caught_up(user).read() as connection:
        round_state.get(connection, id, user.id)  # Refuses whoever was not asked.
        return round_state.opcodes(connection, id)


@needs(Scope.UPLOAD)
def attend(user: User, id: ShortId, present: bool = True, version: int = 1) -> None:
    """Say that the caller is at work on the round, so that the others wait. It soon lapses.

    `version` is the feature version that the caller will compute. Clients call this first.
    """
    with _caught_up(user).write() as connection:
        round_ = round_state.get(connection, id, user.id)  # Refuses whoever was not asked.
        if present and version != round_.version:
            raise ConflictError(
                f"round {id} is of feature version {round_.version}: upgrade malkin to take part"
            )
        round_state.attend(connection, id, user.id, wire.PRESENCE_SECONDS if present else 0)


@needs(Scope.UPLOAD)
def take_step(
    user: User, id: ShortId, attempt: Attempt, step: wire.Step, message: bytes
) -> wire.Round:
    """Send a public key, a masked vector or a release. Only an exact repeat may follow it."""
    with _caught_up(user).write() as connection:
        steps.receive(connection, user.caller, id, attempt, step, message)
        return round_state.get(connection, id)


@admin_only
def open_round(admin: User, request: wire.RoundRequest) -> wire.Round:
    """Open a round, or return the open one that has the same terms."""
    with _caught_up(admin).write() as connection:
        return lifecycle.open_round(connection, admin.name, request)


@admin_only
def list_rounds(admin: User, limit: PageSize = 10) -> list[wire.Round]:
    """Open rounds first, then the newest."""
    return _caught_up(admin).fetch(round_state.recent, limit)


@admin_only
def get_round(admin: User, id: ShortId) -> wire.Round:
    return _caught_up(admin).fetch(round_state.get, id)


@admin_only
def cancel_round(admin: User, id: ShortId) -> wire.Round:
    with _caught_up(admin).write() as connection:
        lifecycle.cancel(connection, admin.name, id)
        return round_state.get(connection, id)


@admin_only
def drop_owners(admin: User, id: ShortId, request: wire.DropRequest) -> wire.Round:
    """Restart the round without these owners."""
    with _caught_up(admin).write() as connection:
        lifecycle.drop(connection, admin.name, id, request.owners)
        return round_state.get(connection, id)
