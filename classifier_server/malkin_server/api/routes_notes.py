"""The routes of notes, and of a stored sample's neighbours."""

from malkin_server.actions import notes, verdicts
from malkin_server.api.routing import Route

ROUTES: dict[str, list[Route]] = {
    "analysis": [Route("GET", "/samples/{id}/similar", verdicts.similar_to_stored)],
    "notes": [
        Route("GET", "/notes/counts", notes.count_notes),
        Route("POST", "/notes/sent", notes.ask),
        Route("GET", "/notes/sent", notes.sent_notes),
        Route("DELETE", "/notes/sent/{id}", notes.retract_note),
        Route("POST", "/notes/seen", notes.mark_answers_seen),
        Route("GET", "/notes/received", notes.received_notes),
        Route("GET", "/notes/received/{id}/samples", notes.noted_samples),
        Route("POST", "/notes/received/{id}/answer", notes.answer_note),
        Route("POST", "/notes/received/{id}/dismiss", notes.dismiss_note),
        Route("POST", "/notes/received/{id}/mute", notes.mute_asker),
        Route("GET", "/notes/mutes", notes.muted_askers),
        Route("DELETE", "/notes/mutes", notes.unmute_asker),
    ],
}
