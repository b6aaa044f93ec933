"""Search, filter and sort the large lists, a page at a time."""

from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import AuditEntry, Scope
from malkin_core.wire.samples import StoredSample
from malkin_server.actions.context import User, admin_only, needs
from malkin_server.listing import Page, Wanted
from malkin_server.store import browsing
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
    page = user.fetch(browsing.own_samples, user.id, wanted, aliases)
    return page.with_rows((one, inference.shown_name(one.kind, one.family)) for one in page.rows)


@needs(Scope.UPLOAD)
def own_withdrawals(user: User, wanted: Wanted) -> Page[PastWithdrawal]:
    return user.fetch(browsing.own_withdrawals, user.id, wanted)


@admin_only
def ended_jobs(admin: User, wanted: Wanted) -> Page[EndedJob]:
    return admin.fetch(browsing.ended_jobs, wanted)


@admin_only
def audit_entries(admin: User, wanted: Wanted) -> Page[AuditEntry]:
    return admin.fetch(browsing.audit_entries, wanted)
