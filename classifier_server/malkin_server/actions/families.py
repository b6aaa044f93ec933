"""Change the registry of family names, and deal with the labels that wait in quarantine."""

from collections.abc import Callable

from malkin_core.errors import ConflictError, InputError
from malkin_core.kinds import Kind
from malkin_core.wire import families as wire
from malkin_core.wire.accounts import Scope
from malkin_core.wire.rulings import QuarantineRuling, RulingRequest
from malkin_core.wire.samples import HeldSample, Quarantine
from malkin_server.actions.context import (
    AfterId,
    Number,
    PageSize,
    ShortId,
    User,
    admin_only,
    needs,
)
from malkin_server.actions.rulings import rule
from malkin_server.store import (
    Connection,
    alias_imports,
    families,
    family_changes,
    quarantine,
    rulings,
    suggestions,
)
from malkin_server.store.family_changes import Plan, Planner

_UNPREVIEWED = RulingRequest()


@admin_only
def list_families(admin: User) -> list[wire.Family]:
    with admin.read() as connection:
        return [family for kind in Kind for family in families.describe(connection, kind)]


@admin_only
def merge_families(admin: User, request: wire.MergeRequest) -> wire.FamilyPlan:
    """Move the family `source` into `target`. An alias moves alone; a new target renames."""
    names = request.source, request.target, request.new
    return _change(admin, request, lambda c: Planner(c, request.kind).merge(*names))


@admin_only
def rename_family(admin: User, request: wire.RenameRequest) -> wire.FamilyPlan:
    """Give the family `source` the name `target`. Its old name stays as an alias."""
    names = request.source, request.target
    return _change(admin, request, lambda c: Planner(c, request.kind).rename(*names))


@admin_only
def alias_family(admin: User, request: wire.MergeRequest) -> wire.FamilyPlan:
    """Make the one name `source` an alias of the existing family `target`."""
    names = request.source, request.target, request.new
    return _change(admin, request, lambda c: Planner(c, request.kind).alias(*names))


@admin_only
def split_family(admin: User, request: wire.SplitRequest) -> wire.FamilyPlan:
    """Make an alias a family of its own again."""
    return _change(admin, request, lambda c: Planner(c, request.kind).split(request.alias))


@admin_only
def suggested_aliases(admin: User) -> list[wire.Suggestion]:
    """Pairs of names that screening, or the served model's report, takes for one family."""
    with admin.read() as connection:
        return [one for kind in Kind for one in suggestions.find(connection, kind)]


@admin_only
def accept_alias(admin: User, request: wire.AcceptRequest) -> wire.FamilyPlan:
    """Merge `alias` into the family that is suggested for it."""
    return _change(admin, request, lambda c: suggestions.plan(c, request.kind, request.alias))


@admin_only
def import_aliases(admin: User, request: wire.ImportRequest) -> wire.ImportPlan:
    """Take aliases from an outside list, as one change. Ambiguous names are left out."""
    return _change(admin, request, lambda c: alias_imports.plan(c, request))


@admin_only
def undo_change(admin: User, request: wire.UndoRequest) -> wire.FamilyPlan:
    """Put back what one change moved, unless a later change has moved the same families."""
    if request.number is None and not request.dry_run:
        # Otherwise a request that is sent twice would undo two changes.
        raise InputError("give the `number` of the change, which a dry run tells")
    return _change(admin, request, lambda c: family_changes.plan_undo(c, request.number))


def _change(
    admin: User, request: wire.FamilyRequest, make_plan: Callable[[Connection], Plan]
) -> Plan:
    """Plan a change and, unless this is a dry run, carry it out."""
    if request.dry_run:
        return admin.fetch(make_plan)
    with admin.write(then=admin.server.inference.refresh) as connection:
        plan = make_plan(connection)
        if plan.moves and request.revision not in (None, plan.revision):
            raise ConflictError("the families have been changed since the preview: look again")
        names = {k: v for k, v in request.fields().items() if k in ("source", "target", "alias")}
        return family_changes.carry_out(connection, admin.name, plan, **names)


@admin_only
def change_history(
    admin: User, limit: PageSize = 100, before: Number | None = None
) -> list[wire.FamilyChange]:
    """One page of changes, newest first."""
    return admin.fetch(family_changes.history, limit, before)


@needs(Scope.UPLOAD)
def own_quarantines(user: User) -> list[Quarantine]:
    """The caller's labels that do not train, and why: those that wait, and the rejected."""
    with user.read() as connection:
        return quarantine.waiting(connection, user.id) + quarantine.rejected(connection, user.id)


@needs(Scope.UPLOAD)
def held_samples(
    user: User, id: ShortId, limit: PageSize = 100, after: AfterId = None
) -> list[HeldSample]:
    """One page of the caller's samples in this quarantine, in the order of ids."""
    return list(map(HeldSample, user.fetch(quarantine.sample_ids, user.id, id, limit, after)))


@admin_only
def all_quarantines(admin: User) -> list[Quarantine]:
    return admin.fetch(quarantine.waiting)


@admin_only
def release(admin: User, id: ShortId, request: RulingRequest = _UNPREVIEWED) -> QuarantineRuling:
    """Let these labels train whatever they do to the model, and queue a retraining."""
    held = admin.fetch(quarantine.get, id)
    plan = rule(admin, request, lambda c: rulings.propose_release(c, held))
    return QuarantineRuling(**vars(held), plan=plan)


@admin_only
def reject(admin: User, id: ShortId, request: RulingRequest = _UNPREVIEWED) -> QuarantineRuling:
    """Keep these labels out, without screening them again, until their owner relabels."""
    held = admin.fetch(quarantine.get, id)
    plan = rule(admin, request, lambda c: rulings.propose_rejection(c, held))
    return QuarantineRuling(**vars(held), plan=plan)
