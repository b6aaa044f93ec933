"""Search, filter and sort the large lists, a page at a time."""

from dataclasses import replace

from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import AuditEntry, Scope
from malkin_core.wire.changes import RecentChange
from malkin_core.wire.notes import ReceivedNote, SentNote
from malkin_core.wire.rulings import Conflict, Dispute, Ruling, SetAside
from malkin_core.wire.samples import StoredSample
from malkin_server.actions.context import User, admin_only, needs
from malkin_server.listing import Page, Wanted
from malkin_server.store import browsing, dispute_lists, inbox
from malkin_server.store.browsing import EndedJob, PastWithdrawal


@needs(Scope.UPLOAD)
def own_samples(user: User, wanted: Wanted) -> Page[tuple[StoredSample, str | None]]:
    """Each sample with its label as written, and the name that verdicts use for that label."""
    inference = user.server.inference
    # Only names that verdicts show: the rest of the registry may come from others' hidden samples.
    aliases: set[str] = set()
    if search := wanted.search:
        for served in list(inference.served.values()):
            names = {name for name in served.names if search in name_key(name)}
            aliases.update(key for key, name in served.registry.items() if name in names)
    typed = wanted.get("verdict").strip()
    shown = {served.shown_name(typed) for served in list(inference.served.values())}
    names = shown | {typed, name_key(typed)}
    page = user.fetch(browsing.own_samples, user.id, wanted, aliases, names)
    return page.with_rows((one, inference.shown_name(one.kind, one.family)) for one in page.rows)


@needs(Scope.UPLOAD)
def own_withdrawals(user: User, wanted: Wanted) -> Page[PastWithdrawal]:
    return user.fetch(browsing.own_withdrawals, user.id, wanted)


@needs(Scope.UPLOAD)
def changed_verdicts(user: User, wanted: Wanted) -> Page[RecentChange]:
    shown = user.server.inference.shown_name
    page = user.fetch(browsing.changed_verdicts, user.id, wanted)
    return page.with_rows(replace(one, previous=shown(one.kind, one.previous)) for one in page.rows)


@needs(Scope.UPLOAD)
def own_disputes(user: User, wanted: Wanted) -> Page[Dispute]:
    return user.fetch(dispute_lists.of_owner, user.id, wanted)


@needs(Scope.UPLOAD)
def received_notes(user: User, wanted: Wanted) -> Page[ReceivedNote]:
    return user.fetch(browsing.received_notes, user.id, wanted)


@needs(Scope.UPLOAD)
def received_note(user: User, id: str) -> ReceivedNote:
    return user.fetch(inbox.get, user.id, id)


@needs(Scope.UPLOAD)
def sent_notes(user: User, wanted: Wanted) -> Page[SentNote]:
    return user.fetch(browsing.sent_notes, user.id, user.person, wanted)


@admin_only
def open_conflicts(admin: User, wanted: Wanted) -> Page[Conflict]:
    return admin.fetch(dispute_lists.open_conflicts, wanted)


@admin_only
def samples_set_aside(admin: User, wanted: Wanted) -> Page[SetAside]:
    return admin.fetch(dispute_lists.samples_set_aside, wanted)


@admin_only
def past_rulings(admin: User, wanted: Wanted) -> Page[Ruling]:
    return admin.fetch(dispute_lists.past_rulings, wanted)


@admin_only
def ended_jobs(admin: User, wanted: Wanted) -> Page[EndedJob]:
    return admin.fetch(browsing.ended_jobs, wanted)


@admin_only
def audit_entries(admin: User, wanted: Wanted) -> Page[AuditEntry]:
    return admin.fetch(browsing.audit_entries, wanted)
