"""Notes as their askers leave and see them. `inbox` has the holders' side.

A note has no list of recipients: a holder's inbox works out what reaches it. So nothing here
depends on who holds what, or on what a holder did short of answering.
"""

import time
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import NotFoundError, QuotaError
from malkin_core.labels.names import name_key
from malkin_core.wire.notes import KEPT_DAYS, NOTES_A_DAY, OPEN_DAYS, Answer, SentNote
from malkin_server import crypto
from malkin_server.store import lists, sharing
from malkin_server.store.database import Database, iso_time
from malkin_server.store.schema import accounts, note_replies, notes, samples

_DAY = 24 * 3600
_ANSWERS = (
    sa.select(note_replies, accounts.c.name)
    .select_from(note_replies.join(accounts))
    .where(note_replies.c.text.is_not(None), ~accounts.c.revoked)
)
ITS_ANSWERS = _ANSWERS.where(note_replies.c.note_id == notes.c.id)


def is_younger_than(days: int) -> sa.ColumnElement[bool]:
    """Select the notes of the last days that were not retracted."""
    return (notes.c.asked_at > time.time() - days * _DAY) & notes.c.text.is_not(None)


def times_of(note: sa.Row[Any]) -> tuple[str, str]:
    """Return when a note was left, and until when it can be answered."""
    return iso_time(note.asked_at), iso_time(note.asked_at + OPEN_DAYS * _DAY)


def mentions(words: str) -> sa.ColumnElement[bool]:
    """Select the notes whose text, family or user has these words."""
    return sa.or_(
        notes.c.text.icontains(words, autoescape=True),
        notes.c.user.icontains(words, autoescape=True),
        notes.c.family_key.contains(name_key(words), autoescape=True),
    )


def one_page(query: sa.Select[Any], limit: int, after: str | None) -> sa.Select[Any]:
    """Cut a page, newest first. If the note `after` has been erased, so have all older ones."""
    if after is not None:
        last = notes.alias()
        its_time = sa.select(last.c.asked_at).where(last.c.id == after).scalar_subquery()
        query = query.where(sa.tuple_(notes.c.asked_at, notes.c.id) < sa.tuple_(its_time, after))
    return query.order_by(notes.c.asked_at.desc(), notes.c.id.desc()).limit(limit)


def repeated(connection: sa.Connection, asker_id: int, digest: str) -> str | None:
    """Return the id of the asker's open note with this digest, if there is one."""
    same = notes.c.asker_id == asker_id, notes.c.digest == digest, is_younger_than(OPEN_DAYS)
    found: str | None = connection.scalar(sa.select(notes.c.id).where(*same))
    return found


def leave(
    connection: sa.Connection,
    asker_id: int,
    user: str,
    about: str | tuple[int, str],
    text: str,
    digest: str,
) -> str:
    """Store a note about a family, or a sample's number and start of id. Return its id."""
    now = time.time()
    _require_allowance(connection, asker_id, now)
    connection.execute(notes.delete().where(_is_old()))
    if isinstance(about, str):
        subject: dict[str, object] = {"family": about, "family_key": name_key(about)}
    else:
        green = sa.select(samples.c.number).where(
            samples.c.number == about[0], samples.c.id.startswith(about[1]), sharing.is_shown()
        )
        subject = {"sample": green.scalar_subquery()}
    note_id = crypto.random_id()
    new = {"id": note_id, "asker_id": asker_id, "user": user, "text": text, "digest": digest}
    connection.execute(notes.insert().values(asked_at=now, **new, **subject))
    return note_id


def _require_allowance(connection: sa.Connection, asker_id: int, now: float) -> None:
    today = sa.select(sa.func.count(), sa.func.min(notes.c.asked_at)).where(
        notes.c.asker_id == asker_id, notes.c.asked_at > now - _DAY
    )
    count, first = connection.execute(today).one()
    if count >= NOTES_A_DAY:
        # Not a `RateLimitError`: a client would sit and wait for hours.
        raise QuotaError(
            f"an account may leave {NOTES_A_DAY} notes in 24 hours: "
            f"yours can leave the next after {iso_time(first + _DAY)}"
        )


def get(connection: sa.Connection, asker_id: int, reader: str, note_id: str) -> SentNote:
    rows = connection.execute(_sent_by(asker_id).where(notes.c.id == note_id)).all()
    return with_answers(connection, rows, reader)[0]


def page(
    connection: sa.Connection,
    asker_id: int,
    reader: str,
    search: str,
    limit: int,
    after: str | None,
) -> list[SentNote]:
    rows = connection.execute(one_page(select_sent(asker_id, search), limit, after)).all()
    return with_answers(connection, rows, reader)


def select_sent(asker_id: int, search: str) -> sa.Select[Any]:
    query = _sent_by(asker_id)
    if search:
        in_answer = ITS_ANSWERS.where(
            note_replies.c.text.icontains(search, autoescape=True)
            | accounts.c.key.contains(name_key(search), autoescape=True),
        )
        query = query.where(mentions(search) | in_answer.exists())
    return query


def _sent_by(asker_id: int) -> sa.Select[Any]:
    return sa.select(notes).where(notes.c.asker_id == asker_id, is_younger_than(KEPT_DAYS))


def with_answers(connection: sa.Connection, rows: Sequence[Any], reader: str) -> list[SentNote]:
    """An answer is new only to the user who asked, so no colleague can read it away."""
    own = {row.id for row in rows if row.user == reader}
    query = _ANSWERS.where(note_replies.c.note_id.in_([row.id for row in rows]))
    answers = defaultdict(list)
    for one in connection.execute(query.order_by(note_replies.c.replied_at)):
        is_new = one.is_new and one.note_id in own
        answer = Answer(one.id, one.name, one.user, one.text, iso_time(one.replied_at), is_new)
        answers[one.note_id].append(answer)
    return [SentNote(r.id, r.user, r.family, r.text, *times_of(r), answers[r.id]) for r in rows]


def count_new_answers(connection: sa.Connection, asker_id: int, user: str) -> int:
    new = _ANSWERS.where(note_replies.c.is_new, _replies_to(asker_id, user))
    return lists.count(connection, new)


def mark_seen(
    connection: sa.Connection, asker_id: int, user: str, answer_ids: Collection[str]
) -> None:
    these = note_replies.c.id.in_(answer_ids), _replies_to(asker_id, user)
    connection.execute(note_replies.update().where(*these).values(is_new=False))


def _replies_to(asker_id: int, user: str) -> sa.ColumnElement[bool]:
    own = _sent_by(asker_id).where(notes.c.user == user)
    return note_replies.c.note_id.in_(own.with_only_columns(notes.c.id))


def retract(connection: sa.Connection, asker_id: int, note_id: str) -> bool:
    """Erase a note and its answers, but not its place in the limit. False if that was done."""
    this = notes.c.asker_id == asker_id, notes.c.id == note_id
    if (note := connection.execute(notes.select().where(*this)).one_or_none()) is None:
        raise NotFoundError(f"you have left no note {note_id}: see `owner notes`")
    erased = dict.fromkeys(("sample", "family", "family_key", "text", "digest"))
    connection.execute(notes.update().where(*this).values(erased))
    connection.execute(note_replies.delete().where(note_replies.c.note_id == note_id))
    return note.text is not None


def erase_old(database: Database) -> None:
    """Delete the notes that nobody can see any more, with their answers."""
    with database.read() as connection:
        if not connection.scalar(sa.select(sa.exists().where(_is_old()))):
            return
    with database.write() as connection:
        connection.execute(notes.delete().where(_is_old()))


def _is_old() -> sa.ColumnElement[bool]:
    return notes.c.asked_at <= time.time() - KEPT_DAYS * _DAY
