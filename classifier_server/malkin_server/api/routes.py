"""Every route of the API, and the few functions that they need besides the actions."""

from typing import Annotated

from fastapi import Header, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4

from malkin_core.errors import InputError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.wire.accounts import Grant, JoinRequest, Scope
from malkin_core.wire.coding import Health, encode, read_request
from malkin_core.wire.samples import Receipt, Receipts, SampleBatch, UploadMarks
from malkin_core.wire.training import Job, RetrainingRequest
from malkin_server.actions import (
    accounts,
    background,
    changes,
    families,
    notes,
    portable,
    rounds,
    rulings,
    samples,
    shared_ledger,
    teams,
    training,
    verdicts,
)
from malkin_server.actions.context import Server, User, needs
from malkin_server.api.routing import Route

RetryKey = Annotated[
    str | None,
    Header(
        alias="Idempotency-Key",
        min_length=32,
        max_length=128,
        description="A random secret. Sent again, it gets the answer that was lost",
    ),
]


@needs(Scope.UPLOAD)
def upload(user: User, http: Request, body: bytes | SampleBatch) -> Receipt | Receipts:
    """Store one bare tensor, marked by the query, or a JSON batch. The answer means durable."""
    if isinstance(body, bytes):
        return samples.upload_one(user, body, read_request(dict(http.query_params), UploadMarks))
    if http.query_params:
        raise InputError("a batch gives `id`, `family` and `tlp` in each sample, not in the query")
    return samples.upload_batch(user, body)


def join(server: Server, request: JoinRequest, retry_key: RetryKey = None) -> Grant:
    """Trade an invitation's secret, once, for a token."""
    return accounts.join(server, request, retry_key)


def retrain(admin: User, request: RetrainingRequest) -> Response:
    """Queue a retraining, or return the active job that already covers the request."""
    job = training.retrain(admin, request)
    return Response(encode(job), 202, {"Location": f"/admin/jobs/{job.id}"}, "application/json")


@needs(Scope.CLASSIFY)
def portable_model(
    user: User, kind: Kind, if_none_match: Annotated[str, Header()] = ""
) -> Response:
    """The kind's portable model as a signed file, or 304 if `If-None-Match` has its ETag."""
    checksum, content = portable.signed_file(user, kind, if_none_match)
    status = 304 if content is None else 200
    return Response(content, status, {"ETag": f'"{checksum}"'}, "application/octet-stream")


async def ca_certificate(server: Server) -> str:
    """The authority's certificate. Trust it only if it matches an invitation's fingerprint."""
    if server.identity.ca_pem is None:
        raise NotFoundError("a public authority vouches for this server")
    return server.identity.ca_pem


async def alive(_: Server) -> Health:
    return Health("ok")


def ready(server: Server) -> Health:
    """Ready once the database answers and its served models are loaded."""
    server.inference.refresh()
    return Health("ready")


def metrics(server: Server) -> Response:
    """Prometheus metrics. They show when owners upload, so the metrics token or an admin's only."""
    return Response(server.metrics.render(), media_type=CONTENT_TYPE_PLAIN_0_0_4)


# By OpenAPI tag. Routes are tried in order, so the busiest come first.
ROUTES = {
    "verdicts": [Route("POST", "/classify", verdicts.classify)],
    "samples": [
        Route("POST", "/samples", upload, query=UploadMarks),
        Route("GET", "/samples", samples.list_samples),
        Route("PATCH", "/samples", samples.relabel),
        Route("GET", "/samples/{id}", samples.get_sample),
        Route("DELETE", "/samples/{id}", samples.withdraw_one),
        Route("POST", "/withdrawals", samples.withdraw),
        Route("GET", "/withdrawals", samples.list_withdrawals),
    ],
    "sync": [
        Route("GET", "/sync/key", samples.check_key),
        Route("PUT", "/sync/key", samples.replace_key),
        Route("GET", "/sync/states", samples.list_states),
        Route("POST", "/sync/states", samples.restore_states),
        Route("POST", "/sync/look-up", samples.look_up),
        Route("POST", "/sync/files", samples.claim_files),
        Route("GET", "/sync/entries", shared_ledger.list_entries),
        Route("POST", "/sync/entries", shared_ledger.add_entries),
        Route("POST", "/sync/reasons", shared_ledger.give_reasons),
        Route("POST", "/sync/damaged", shared_ledger.discard_entries),
    ],
    "codecs and models": [
        Route("GET", "/codecs", training.codecs_in_use),
        Route("GET", "/codecs/{id}", training.get_codec),
        Route("GET", "/models", training.list_models),
        Route("GET", "/portable", portable.portable_offer),
        Route("GET", "/portable/{kind}", portable_model, answer=bytes),
    ],
    "analysis": [
        Route("POST", "/similar", verdicts.similar),
        Route("GET", "/clusters", verdicts.own_clusters),
        Route("GET", "/verdicts", verdicts.stored_verdicts),
        Route("GET", "/admin/clusters", verdicts.all_clusters),
        Route("GET", "/samples/{id}/similar", verdicts.similar_to_stored),
    ],
    "changes": [
        Route("GET", "/changes", changes.list_changes),
        Route("GET", "/changes/progress", changes.progress),
        Route("POST", "/changes/lookup", changes.look_up_changes),
        Route("POST", "/changes/names", changes.present_names),
    ],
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
    "quarantine": [
        Route("GET", "/quarantine", families.own_quarantines),
        Route("GET", "/quarantine/{id}/samples", families.held_samples),
        Route("GET", "/admin/quarantine", families.all_quarantines),
        Route("POST", "/admin/quarantine/{id}/release", families.release),
        Route("GET", "/disputes", rulings.own_disputes),
        Route("POST", "/disputes/decline", rulings.decline_names),
        Route("POST", "/admin/quarantine/{id}/reject", families.reject),
    ],
    "codec rounds": [
        Route("GET", "/rounds", rounds.own_rounds),
        Route("GET", "/rounds/{id}", rounds.own_round),
        Route("GET", "/rounds/{id}/opcodes", rounds.round_opcodes),
        Route("PUT", "/rounds/{id}/presence", rounds.attend),
        Route("PUT", "/rounds/{id}/{attempt}/{step}", rounds.take_step),
    ],
    "account": [
        Route("GET", "/ca.pem", ca_certificate),
        Route("POST", "/join", join),
        Route("GET", "/account", accounts.get_account),
        Route("GET", "/account/portable", portable.get_choice),
        Route("PUT", "/account/portable", portable.choose),
        Route("POST", "/account/token", accounts.rotate_token),
        Route("GET", "/account/tokens", accounts.own_tokens),
        Route("DELETE", "/account/tokens/{id}", accounts.end_own_token),
        Route("POST", "/account/tokens", teams.make_token, 201),
        Route("GET", "/account/users", teams.own_users),
        Route("PATCH", "/account/users/{id}", teams.change_user),
        Route("DELETE", "/account/users/{id}", teams.remove_own_user),
        Route("POST", "/account/invitations", teams.invite_user, 201),
        Route("GET", "/account/invitations", teams.own_invitations),
        Route("DELETE", "/account/invitations/{id}", teams.cancel_own_invitation),
    ],
    "health": [
        Route("GET", "/healthz", alive),
        Route("GET", "/readyz", ready),
        Route("GET", "/metrics", metrics, answer=str),
    ],
    "admin: training": [
        Route("POST", "/admin/retrain", retrain, 202, answer=Job),
        Route("GET", "/admin/jobs", training.list_jobs),
        Route("GET", "/admin/jobs/{id}", training.get_job),
        Route("DELETE", "/admin/jobs/{id}", training.cancel_job),
        Route("GET", "/admin/models", training.model_history),
        Route("GET", "/admin/models/versions", training.model_versions),
        Route("POST", "/admin/models/{version}/serve", training.serve_model),
        Route("POST", "/admin/codecs", training.set_codec),
        Route("POST", "/admin/codecs/upgrade", training.upgrade_codecs),
        Route("GET", "/admin/unsynced", training.unsynced_owners),
        Route("GET", "/admin/background", background.background_sizes),
        Route("POST", "/admin/background", background.add_to_background),
        Route("DELETE", "/admin/background", background.clear_background),
    ],
    "admin: owners": [
        Route("POST", "/admin/invitations", accounts.invite, 201),
        Route("GET", "/admin/invitations", accounts.open_invitations),
        Route("DELETE", "/admin/invitations/{id}", accounts.cancel_invitation),
        Route("GET", "/admin/tokens", accounts.list_tokens),
        Route("DELETE", "/admin/tokens/{id}", accounts.end_token),
        Route("GET", "/admin/owners", accounts.list_owners),
        Route("PATCH", "/admin/owners", accounts.set_limits),
        Route("POST", "/admin/revocations", accounts.revoke),
        Route("GET", "/admin/audit", accounts.audit_log),
        Route("GET", "/admin/users", teams.list_users),
        Route("DELETE", "/admin/users/{id}", teams.remove_user),
    ],
    "admin: families": [
        Route("GET", "/admin/families", families.list_families),
        Route("POST", "/admin/families/merge", families.merge_families),
        Route("POST", "/admin/families/rename", families.rename_family),
        Route("POST", "/admin/families/alias", families.alias_family),
        Route("POST", "/admin/families/split", families.split_family),
        Route("POST", "/admin/families/undo", families.undo_change),
        Route("GET", "/admin/families/history", families.change_history),
        Route("GET", "/admin/families/suggestions", families.suggested_aliases),
        Route("POST", "/admin/families/accept", families.accept_alias),
        Route("POST", "/admin/families/import", families.import_aliases),
    ],
    "admin: rulings": [
        Route("GET", "/admin/conflicts", rulings.list_conflicts),
        Route("GET", "/admin/conflicts/{id}", rulings.get_conflict),
        Route("POST", "/admin/conflicts/{id}/settle", rulings.settle_conflict),
        Route("GET", "/admin/set-aside", rulings.list_set_aside),
        Route("POST", "/admin/clusters/{id}/name", rulings.name_cluster),
        Route("GET", "/admin/rulings", rulings.list_rulings),
        Route("POST", "/admin/rulings/{id}/undo", rulings.undo_ruling),
    ],
    "admin: codec rounds": [
        Route("POST", "/admin/rounds", rounds.open_round, 201),
        Route("GET", "/admin/rounds", rounds.list_rounds),
        Route("GET", "/admin/rounds/{id}", rounds.get_round),
        Route("DELETE", "/admin/rounds/{id}", rounds.cancel_round),
        Route("POST", "/admin/rounds/{id}/drop-outs", rounds.drop_owners),
    ],
}
