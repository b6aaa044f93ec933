"""Notes as their holders see, answer, dismiss and mute them.

Whom a note reaches is worked out at each reading. So a withdrawal, a stricter TLP, a new label,
a merge of families and a revocation all hold at once.
"""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.labels.names import name_key
from malkin_core.wire.notes import OPEN_DAYS, Mute, NotedSample, NoteState, ReceivedNote
from malkin_core.wire.states import Tlp
from malkin_server import crypto
from malkin_server.store import kinds, lists, sharing
from malkin_server.store.database import in_parts, iso_time
from malkin_server.store.notes import is_younger_than, mentions, one_page, times_of
from malkin_server.store.schema import accounts, families, note_mutes, note_replies, notes, samples

_SAMPLES_SHOWN = 5
IS_IN_STATE = {
    NoteState.WAITING: note_replies.c.id.is_(None),
    NoteState.ANSWERED: note_replies.c.text.is_not(None),
    NoteState.DISMISSED: note_replies.c.id.is_not(None) & note_replies.c.text.is_(None),
}
_OLDEST_FIRST = samples.c.created_at, samples.c.id
_SAMPLES = sa.select(samples.c.id)
_SHOWN = *_OLDEST_FIRST, samples.c.family, samples.c.tlp
_ASKED = families.alias()


def _green_samples(holder_id: int, *numbers: Any) -> sa.Select[Any]:
    is_green = lists.unindexed(samples.c.account_id == holder_id, sharing.is_shown())
    return _SAMPLES.where(samples.c.number.in_(numbers), is_green)


def _named_samples(holder_id: int, kind: Any, key: Any) -> sa.Select[Any]:
    """The holder's amber and green samples with just this name."""
    named = samples.c.kind == kind, samples.c.family_key == key
    return _SAMPLES.where(samples.c.account_id == holder_id, *named, sharing.may_train())


def _held_names(holder_id: int, *keys: Any) -> sa.Select[Any]:
    """The kinds and keys under which the holder has these families, by any of their names."""
    return sa.select(families.c.kind, families.c.key).where(
        kinds.is_known(_ASKED.c.kind),
        _ASKED.c.key.in_(keys),
        families.c.kind == _ASKED.c.kind,
        families.c.name == _ASKED.c.name,
        _named_samples(holder_id, families.c.kind, families.c.key).exists(),
    )


def _received(holder_id: int) -> sa.Select[Any]:
    """The open notes that reach this holder, or that it has answered. Muted ones are among them."""
    own_reply = (note_replies.c.note_id == notes.c.id) & (note_replies.c.holder_id == holder_id)
    reply = note_replies.c.id.label("reply_id"), note_replies.c.text.label("answer")
    return (
        sa.select(notes, accounts.c.name.label("asker"), *reply)
        .select_from(notes.join(accounts).outerjoin(note_replies, own_reply))
        .where(notes.c.asker_id != holder_id, ~accounts.c.revoked, is_younger_than(OPEN_DAYS))
        .where(
            IS_IN_STATE[NoteState.ANSWERED]
            | _green_samples(holder_id, notes.c.sample).exists()
            | _held_names(holder_id, notes.c.family_key).exists()
        )
    )


def _unmuted(holder_id: int) -> sa.Select[Any]:
    muted = sa.select(note_mutes.c.asker_id).where(note_mutes.c.holder_id == holder_id)
    return _received(holder_id).where(notes.c.asker_id.not_in(muted))


def select_received(holder_id: int, search: str) -> sa.Select[Any]:
    by_asker = accounts.c.key.contains(name_key(search), autoescape=True)
    return _unmuted(holder_id).where(mentions(search) | by_asker if search else sa.true())


def _find(connection: sa.Connection, holder_id: int, note_id: str) -> sa.Row[Any]:
    note = connection.execute(_received(holder_id).where(notes.c.id == note_id)).one_or_none()
    if note is None:
        raise NotFoundError(f"there is no open note {note_id} for you: see `owner notes`")
    return note


def page(
    connection: sa.Connection,
    holder_id: int,
    state: NoteState | None,
    search: str,
    limit: int,
    after: str | None,
) -> list[ReceivedNote]:
    query = select_received(holder_id, search)
    if state is not None:
        query = query.where(IS_IN_STATE[state])
    rows = connection.execute(one_page(query, limit, after)).all()
    return _with_samples(connection, holder_id, rows)


def count_waiting(connection: sa.Connection, holder_id: int) -> int:
    return lists.count(connection, _unmuted(holder_id).where(IS_IN_STATE[NoteState.WAITING]))


def get(connection: sa.Connection, holder_id: int, note_id: str) -> ReceivedNote:
    return _with_samples(connection, holder_id, [_find(connection, holder_id, note_id)])[0]


def _with_samples(
    connection: sa.Connection, holder_id: int, found: Sequence[Any]
) -> list[ReceivedNote]:
    """Describe notes with their oldest samples, without a query for each note."""
    green = _green_samples(holder_id, *{note.sample for note in found} - {None})
    by_number = {
        row.number: [row]
        for row in connection.execute(green.with_only_columns(*_SHOWN, samples.c.number))
    }
    by_key = _oldest_by_key(connection, holder_id, {note.family_key for note in found} - {None})
    return [
        describe(note, _oldest_first(by_key[note.family_key] or by_number.get(note.sample, [])))
        for note in found
    ]


def _oldest_by_key(
    connection: sa.Connection, holder_id: int, keys: set[str]
) -> defaultdict[str, list[Any]]:
    """For each family's key, return a few samples under each of the family's names."""
    named = _named_samples(holder_id, families.c.kind, families.c.key).order_by(*_OLDEST_FIRST)
    # A column for each: SQLite has no lateral join, and ranking would read whole families.
    oldest = (named.offset(n).limit(1).scalar_subquery() for n in range(_SAMPLES_SHOWN + 1))
    query = _held_names(holder_id, *keys).with_only_columns(_ASKED.c.key, *oldest)
    pairs = [(key, id_) for key, *ids in connection.execute(query) for id_ in ids if id_]
    own = sa.select(*_SHOWN).where(samples.c.account_id == holder_id)
    by_id = {
        row.id: row
        for ids in in_parts([id_ for _, id_ in pairs])
        for row in connection.execute(own.where(samples.c.id.in_(ids)))
    }
    by_key = defaultdict(list)
    for key, id_ in pairs:
        by_key[key].append(by_id[id_])
    return by_key


def _oldest_first(rows: Sequence[Any]) -> list[NotedSample]:
    return [NotedSample(row.id, row.family, Tlp(row.tlp)) for row in sorted(rows)]


def describe(note: Any, own: Sequence[NotedSample] = ()) -> ReceivedNote:
    if note.reply_id is None:
        state = NoteState.WAITING
    else:
        state = NoteState.DISMISSED if note.answer is None else NoteState.ANSWERED
    return ReceivedNote(
        note.id,
        note.asker,
        note.user,
        note.family,
        note.text,
        *times_of(note),
        state=state,
        answer=note.answer,
        samples=list(own[:_SAMPLES_SHOWN]),
        more_samples=len(own) > _SAMPLES_SHOWN,
    )


def sample_page(
    connection: sa.Connection, holder_id: int, note_id: str, limit: int, after: str | None
) -> list[NotedSample]:
    """Return the holder's samples that a note is about, oldest first."""
    note = _find(connection, holder_id, note_id)
    if note.family_key is None:
        queries = [_green_samples(holder_id, note.sample)]
    else:
        names = connection.execute(_held_names(holder_id, note.family_key))
        queries = [_named_samples(holder_id, name.kind, name.key) for name in names]
    start: tuple[object, ...] = (0.0, "")
    if after is not None:
        last = sa.select(*_OLDEST_FIRST).filter_by(account_id=holder_id, id=after)
        if not (start := tuple(connection.execute(last).first() or ())):
            raise NotFoundError(f"you have no sample {after} any more: start at the first page")
    rows: list[sa.Row[Any]] = []
    for query in queries:
        later = query.with_only_columns(*_SHOWN).where(sa.tuple_(*_OLDEST_FIRST) > start)
        rows += connection.execute(later.order_by(*_OLDEST_FIRST).limit(limit))
    return _oldest_first(rows)[:limit]


def reply(
    connection: sa.Connection, holder_id: int, user: str, note_id: str, text: str | None
) -> bool:
    """Answer a note or, without text, dismiss it. False if just that was done already."""
    note = _find(connection, holder_id, note_id)
    if note.reply_id is not None and note.answer == text:
        return False
    if note.answer is not None:
        raise ConflictError(f"your account has already answered note {note_id}: {note.answer}")
    this = {"note_id": note_id, "holder_id": holder_id}
    connection.execute(note_replies.delete().filter_by(**this))
    new = {"id": crypto.random_id(), "user": user, "text": text, "is_new": text is not None}
    connection.execute(note_replies.insert().values(replied_at=time.time(), **this, **new))
    return True


def mute(connection: sa.Connection, holder_id: int, note_id: str) -> Mute:
    """Hide every note of the account that left this one."""
    note = _find(connection, holder_id, note_id)
    pair, now = {"holder_id": holder_id, "asker_id": note.asker_id}, time.time()
    connection.execute(note_mutes.delete().filter_by(**pair))
    connection.execute(note_mutes.insert().values(muted_at=now, **pair))
    return Mute(note.asker, iso_time(now))


def unmute(connection: sa.Connection, holder_id: int, asker: str) -> None:
    named = sa.select(accounts.c.id).where(accounts.c.key == name_key(asker))
    this = note_mutes.c.holder_id == holder_id, note_mutes.c.asker_id.in_(named)
    connection.execute(note_mutes.delete().where(*this))


def mutes(connection: sa.Connection, holder_id: int) -> list[Mute]:
    query = sa.select(accounts.c.name, note_mutes.c.muted_at).where(
        note_mutes.c.holder_id == holder_id, note_mutes.c.asker_id == accounts.c.id
    )
    rows = connection.execute(query.order_by(accounts.c.key))
    return [Mute(row.name, iso_time(row.muted_at)) for row in rows]
