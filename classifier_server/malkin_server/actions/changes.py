"""Tell an owner which verdicts on its stored samples have changed."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field

from malkin_core.errors import UnavailableError
from malkin_core.kinds import Kind
from malkin_core.wire import changes as wire
from malkin_core.wire.accounts import Scope
from malkin_core.wire.samples import LookUp
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import Verdict
from malkin_server.actions.context import PageSize, User, needs
from malkin_server.analysis import sweeping
from malkin_server.runtime.inference import Served
from malkin_server.store import kinds, stored_tensors, verdicts
from malkin_server.store.database import iso_time

Position = Annotated[int, Field(ge=0, lt=2**62, description="The `position` of an earlier answer")]


@needs(Scope.UPLOAD)
def list_changes(user: User, limit: PageSize = 100, after: Position = 0) -> wire.ChangesPage:
    """The samples whose verdict has changed since a position, each once, the oldest change first.

    The server keeps no reader's position, so readers take nothing from each other.
    """
    served = _served(user)
    progress = _catch_up(user, served)
    with user.read() as connection:
        restarted = after > 0 and not verdicts.has_position(connection, user.id, after)
        after = 0 if restarted else after
        rows = verdicts.changed_after(connection, user.id, after, limit)
    changes = _with_verdicts(user, served, rows)
    position, more = rows[-1].position if rows else after, len(rows) == limit
    return wire.ChangesPage(changes, position, more, restarted, **vars(progress))


@needs(Scope.UPLOAD)
def look_up_changes(user: User, request: LookUp) -> list[wire.ChangedSample]:
    """These samples, changed or not, if they are stored and have a verdict."""
    served = _served(user)
    _catch_up(user, served)
    return _with_verdicts(user, served, user.fetch(verdicts.by_id, user.id, request.ids))


@needs(Scope.UPLOAD)
def present_names(user: User, request: wire.Names) -> list[str]:
    """What verdicts call these families today, after any renaming or merge."""
    user.charge(len(request.names))
    served = _served(user).get(request.kind)
    return [served.shown_name(name) if served else name for name in request.names]


@needs(Scope.UPLOAD)
def progress(user: User) -> wire.Progress:
    """How many of the caller's stored verdicts may still be an earlier model's."""
    return _catch_up(user, _served(user))


def _served(user: User) -> dict[Kind, Served]:
    user.server.inference.refresh()
    return dict(user.server.inference.served)


def _catch_up(user: User, served: dict[Kind, Served]) -> wire.Progress:
    waiting = sweeping.catch_up(user.server.database, served, user.id)
    samples = user.fetch(verdicts.count_samples, user.id)
    return wire.Progress(min(waiting, samples), samples)


def _with_verdicts(
    user: User, served: dict[Kind, Served], rows: Sequence[Any]
) -> list[wire.ChangedSample]:
    """Add today's verdicts to these samples' histories. Leave out those that have none."""
    user.charge(len(rows))
    found: dict[int, Verdict] = {}
    for kind in {Kind(row.kind) for row in rows}:
        found |= _judge(user, kind, served.get(kind), [r.number for r in rows if r.kind == kind])
    shown = user.server.inference.shown_name
    return [
        wire.ChangedSample(
            row.id,
            Kind(row.kind),
            shown(row.kind, row.label),
            Tlp(row.tlp),
            found[row.number],
            shown(row.kind, row.previous),
            shown(row.kind, row.first),
            row.changed_at and iso_time(row.changed_at),
        )
        for row in user.fetch(verdicts.histories, found)
    ]


def _judge(user: User, kind: Kind, served: Served | None, numbers: list[int]) -> dict[int, Verdict]:
    """Judge samples, and store what differs: a reader's next news must start from this."""
    rows = user.fetch(verdicts.with_tensors, numbers, served.model.codec_id if served else None)
    found = {}
    if served and (readable := [row for row in rows if row.codes is not None]):
        given = served.verdicts(stored_tensors.tensors_of(readable, served.model))
        found = {row.number: verdict for row, verdict in zip(readable, given, strict=True)}
    names = {number: wire.name_of(verdict) for number, verdict in found.items()}
    judged = [(row, names.get(row.number)) for row in rows]
    if any(name != verdicts.current_name(row) for row, name in judged):
        with user.write() as connection:
            if served and not served.is_served_in(kinds.states(connection)[kind]):
                raise UnavailableError("the model has just changed; try again")
            verdicts.record(connection, user.id, judged, served.shown_name if served else str)
    return found
