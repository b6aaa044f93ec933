"""Ask the holders of samples to get in touch, and answer, dismiss or mute those who ask."""

import json
from typing import Annotated

from pydantic import Field

from malkin_core.errors import InputError
from malkin_core.labels.names import MAX_NAME_LENGTH, name_key, typed_family
from malkin_core.printing import is_printable
from malkin_core.wire import notes as wire
from malkin_core.wire.accounts import Scope
from malkin_server import crypto
from malkin_server.actions.context import AfterId, PageSize, ShortId, User, needs
from malkin_server.analysis.references import References
from malkin_server.store import audit, inbox, notes, server_state

# PostgreSQL takes no NUL in a text.
Words = Annotated[str, Field(max_length=MAX_NAME_LENGTH, pattern=r"^[^\x00]*$")]
AfterNote = Annotated[ShortId | None, Field(description="The last id already seen")]


@needs(Scope.UPLOAD)
def ask(user: User, request: wire.NoteRequest) -> wire.SentNote:
    """Leave a note for whoever holds a green neighbour, or samples of a family.

    The reply is the same whether or not anybody does. A repeat returns the first note.
    """
    text, family = _one_line(request.text), typed_family(request.family)
    about: str | tuple[int, str]
    if request.reference is not None and request.family is None:
        about = References(user.fetch(server_state.secret), user.id).read(request.reference)
    elif request.reference is None and family is not None:
        about = family
    else:
        raise InputError("give either a neighbour's reference or the name of a family")
    # By the reference, not by its sample, or the asker could tell that two are the same sample.
    digest = crypto.hash_secret(json.dumps([request.reference, name_key(family or ""), text]))
    with user.write() as connection:
        if (note_id := notes.repeated(connection, user.id, digest)) is None:
            note_id = notes.leave(connection, user.id, user.person, about, text, digest)
            audit.record(connection, user.name, "leave-note", id=note_id)
        return notes.get(connection, user.id, user.person, note_id)


@needs(Scope.UPLOAD)
def sent_notes(
    user: User, search: Words = "", limit: PageSize = 100, after: AfterNote = None
) -> list[wire.SentNote]:
    """One page of the notes that the account has left, with their answers, newest first."""
    return user.fetch(notes.page, user.id, user.person, search, limit, after)


@needs(Scope.UPLOAD)
def retract_note(user: User, id: ShortId) -> None:
    """Erase a note that the account has left, and its answers. It still counts for the limit."""
    with user.write() as connection:
        if notes.retract(connection, user.id, id):
            audit.record(connection, user.name, "retract-note", id=id)


@needs(Scope.UPLOAD)
def mark_answers_seen(user: User, request: wire.SeenAnswers) -> None:
    """Stop counting these answers to one's own notes as new. Their holders are not told."""
    with user.write() as connection:
        notes.mark_seen(connection, user.id, user.person, request.ids)


@needs(Scope.UPLOAD)
def count_notes(user: User) -> wire.NoteCounts:
    """How many notes wait for the account, and how many answers this user has not seen."""
    with user.read() as connection:
        waiting = inbox.count_waiting(connection, user.id)
        return wire.NoteCounts(waiting, notes.count_new_answers(connection, user.id, user.person))


@needs(Scope.UPLOAD)
def received_notes(
    user: User,
    state: wire.NoteState | None = None,
    search: Words = "",
    limit: PageSize = 100,
    after: AfterNote = None,
) -> list[wire.ReceivedNote]:
    """One page of the open notes about the account's samples, newest first. Nobody is told."""
    return user.fetch(inbox.page, user.id, state, search, limit, after)


@needs(Scope.UPLOAD)
def noted_samples(
    user: User, id: ShortId, limit: PageSize = 100, after: AfterId = None
) -> list[wire.NotedSample]:
    """One page of the account's samples that a note is about, oldest first."""
    return user.fetch(inbox.sample_page, user.id, id, limit, after)


@needs(Scope.UPLOAD)
def answer_note(user: User, id: ShortId, request: wire.AnswerRequest) -> wire.ReceivedNote:
    """Answer a note, once. Its asker, and no other member, learns the account's and user's name."""
    text = _one_line(request.text)
    with user.write() as connection:
        if inbox.reply(connection, user.id, user.person, id, text):
            audit.record(connection, user.name, "answer-note", id=id)
        return inbox.get(connection, user.id, id)


# Dismissing and muting stay out of the audit log, which would name a holder that kept silent.
@needs(Scope.UPLOAD)
def dismiss_note(user: User, id: ShortId) -> None:
    """Stop a note from waiting. Its asker is not told, and it can still be answered."""
    with user.write() as connection:
        inbox.reply(connection, user.id, user.person, id, None)


@needs(Scope.UPLOAD)
def mute_asker(user: User, id: ShortId) -> wire.Mute:
    """Hide all notes, now and later, of the account that left this one. It is not told."""
    with user.write() as connection:
        return inbox.mute(connection, user.id, id)


@needs(Scope.UPLOAD)
def muted_askers(user: User) -> list[wire.Mute]:
    """The accounts whose notes are hidden."""
    return user.fetch(inbox.mutes, user.id)


@needs(Scope.UPLOAD)
def unmute_asker(user: User, asker: Words) -> None:
    """Show an account's notes again, if it was muted."""
    with user.write() as connection:
        inbox.unmute(connection, user.id, asker)


def _one_line(text: str) -> str:
    """Turn line breaks into spaces, and refuse what could drive a terminal or reorder a line."""
    line = " ".join(text.split())
    if not 0 < len(line) <= wire.MAX_NOTE_LENGTH:
        raise InputError(
            f"the text must have 1 to {wire.MAX_NOTE_LENGTH} characters, not {len(line)}"
        )
    for character in line:
        if not is_printable(character):
            raise InputError(f"the text holds the control character U+{ord(character):04X}")
    return line
