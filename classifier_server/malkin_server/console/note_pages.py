"""An account's pages on the notes that it has received and left."""

from typing import Annotated

from fastapi import Form, Request, Response

from malkin_core.wire.accounts import Scope
from malkin_core.wire.coding import read_request
from malkin_core.wire.notes import AnswerRequest, NoteRequest, SeenAnswers
from malkin_server import listing
from malkin_server.actions import browsing, notes
from malkin_server.actions.context import ShortId
from malkin_server.console import forms, pages
from malkin_server.console.forms import TheChange, TheFields, TheWanted
from malkin_server.console.sessions import TheUser, signed_in

router = pages.new_router(signed_in)

_CLOSED = "That note is no longer open."


@router.get("/notes")
def received_notes(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    muted = listing.page_of(
        wanted.of("muted"),
        notes.muted_askers(user),
        texts=lambda one: [one.asker],
        filters={},
        sorts={"account": lambda one: one.asker.casefold(), "-muted": lambda one: one.muted_at},
    )
    return pages.render(request, "notes", notes=browsing.received_notes(user, wanted), muted=muted)


@router.get("/notes/sent")
def sent_notes(request: Request, user: TheUser, wanted: TheWanted) -> Response:
    return pages.render(request, "sent_notes", notes=browsing.sent_notes(user, wanted))


@router.post("/notes/ask")
def ask(user: TheUser, fields: TheFields) -> Response:
    notes.ask(user, read_request(fields, NoteRequest))
    return pages.redirect("/notes/sent", "Left the note. You hear only from holders who answer.")


@router.post("/notes/seen")
def mark_answers_seen(user: TheUser, ids: Annotated[str, Form()]) -> Response:
    notes.mark_answers_seen(user, read_request({"ids": ids.split()}, SeenAnswers))
    return pages.redirect("/notes/sent")


@router.post("/notes/unmute")
def unmute(user: TheUser, asker: Annotated[notes.Words, Form()]) -> Response:
    notes.unmute_asker(user, asker)
    return pages.redirect("/notes", f"The notes of {asker} show again.")


@router.get("/notes/{id}")
def one_note(request: Request, user: TheUser, id: ShortId) -> Response:
    return pages.render(request, "note", note=browsing.received_note(user, id))


@router.post("/notes/{id}/answer")
def answer(user: TheUser, change: TheChange, id: ShortId) -> Response:
    request = read_request(change.fields, AnswerRequest)
    if not change.is_confirmed:
        return change.preview("answer", f"/notes/{id}", note=browsing.received_note(user, id))
    return pages.redirect("/notes", f"Answered {notes.answer_note(user, id, request).asker}.")


@router.post("/notes/{id}/dismiss")
def dismiss(user: TheUser, id: ShortId) -> Response:
    def stop_waiting() -> str:
        notes.dismiss_note(user, id)
        return "Dismissed the note. Its asker is not told."

    return forms.remove("/notes", stop_waiting, if_gone=_CLOSED)


@router.post("/notes/{id}/mute")
def mute(user: TheUser, id: ShortId) -> Response:
    return forms.remove(
        "/notes",
        lambda: f"Muted {notes.mute_asker(user, id).asker}, who is not told.",
        if_gone=_CLOSED,
    )


@router.post("/notes/{id}/retract")
def retract(user: TheUser, change: TheChange, id: ShortId) -> Response:
    def erase() -> str:
        notes.retract_note(user, id)
        return "Erased the note and its answers."

    user.require(Scope.UPLOAD)
    if not change.is_confirmed:
        return change.preview("retract", "/notes/sent")
    return forms.remove("/notes/sent", erase, if_gone=_CLOSED)
