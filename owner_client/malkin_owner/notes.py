"""Ask the holders of samples to get in touch, and answer others who ask."""

import re

from malkin_core.errors import InputError, NotFoundError
from malkin_core.labels.names import name_key
from malkin_core.wire.notes import (
    AnswerRequest,
    Mute,
    NoteCounts,
    NotedSample,
    NoteRequest,
    NoteState,
    ReceivedNote,
    SeenAnswers,
    SentNote,
)
from malkin_owner.samples.batches import id_batches
from malkin_owner.state.session import OwnerSession


class Notes:
    """A client's `notes`."""

    def __init__(self, session: OwnerSession) -> None:
        self._session = session

    def ask(
        self, text: str, *, reference: str | None = None, family: str | None = None
    ) -> SentNote:
        """Leave a note for whoever holds a green neighbour, or samples of a family.

        The holders and the server's admin learn who asks. You learn nothing unless one answers.
        """
        request = NoteRequest(text, reference, family)
        return self._session.connection.post("/notes/sent", request, SentNote)

    def sent(self, *, search: str = "") -> list[SentNote]:
        """Return this account's notes, newest first. Answers to your own then count as seen."""
        connection = self._session.connection
        sent = list(connection.pages("/notes/sent", SentNote, search=search))
        for ids in id_batches([one.id for note in sent for one in note.answers if one.new]):
            connection.tell("POST", "/notes/seen", SeenAnswers(ids))
        return sent

    def retract(self, note_id: str) -> None:
        """Erase a note that this account has left, with its answers."""
        self._session.connection.tell("DELETE", f"/notes/sent/{_checked(note_id)}")

    def counts(self) -> NoteCounts:
        """Count the notes that wait for this account, and the answers that it has not seen."""
        return self._session.connection.get("/notes/counts", NoteCounts)

    def received(self, *, state: NoteState | None = None, search: str = "") -> list[ReceivedNote]:
        """Return others' open notes about this account's samples, newest first."""
        query = {"search": search} | ({"state": str(state)} if state else {})
        return list(self._session.connection.pages("/notes/received", ReceivedNote, **query))

    def samples(self, note_id: str) -> list[NotedSample]:
        """Return all of this account's samples that a note is about."""
        return list(self._session.connection.pages(_received(note_id, "samples"), NotedSample))

    def answer(self, note_id: str, text: str) -> ReceivedNote:
        """Answer a note. That tells its asker who you are, and cannot be taken back."""
        request = AnswerRequest(text)
        return self._session.connection.post(_received(note_id, "answer"), request, ReceivedNote)

    def dismiss(self, note_id: str) -> None:
        """Stop a note from waiting. Its asker is not told."""
        self._session.connection.tell("POST", _received(note_id, "dismiss"))

    def mute(self, note_id: str) -> Mute:
        """Hide all notes of the account that left this one. It is not told."""
        return self._session.connection.post(_received(note_id, "mute"), None, Mute)

    def mutes(self) -> list[Mute]:
        """Return the accounts whose notes are hidden."""
        return self._session.connection.get("/notes/mutes", list[Mute])

    def unmute(self, asker: str) -> None:
        """Show a muted account's notes again."""
        if name_key(asker) not in {name_key(mute.asker) for mute in self.mutes()}:
            raise NotFoundError(f"you have not muted {asker!r}: see `owner notes muted`")
        self._session.connection.tell("DELETE", "/notes/mutes", asker=asker)


def _received(note_id: str, part: str) -> str:
    return f"/notes/received/{_checked(note_id)}/{part}"


def _checked(note_id: str) -> str:
    if not re.fullmatch("[0-9a-f]{16}", note_id):
        raise InputError(f"{note_id!r} is not the id of a note: see `owner notes`")
    return note_id
