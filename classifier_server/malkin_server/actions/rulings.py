"""Look at disputed labels, and rule on what they train as."""

from collections.abc import Callable
from dataclasses import replace
from typing import Annotated

from pydantic import Field

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.wire import rulings as wire
from malkin_core.wire.accounts import Scope
from malkin_server.actions.context import AfterId, PageSize, ShortId, User, admin_only, needs
from malkin_server.analysis import emerging
from malkin_server.store import Connection, disputes, rulings
from malkin_server.store.rulings import Proposal

Search = Annotated[str, Field(max_length=200, pattern=r"^[^\x00]*$")]
Offset = Annotated[int, Field(ge=0, lt=2**31)]
ClusterId = Annotated[str, Field(pattern="^[0-9a-f]{8}$")]

_SMALLEST_CLUSTER = 2


@admin_only
def list_conflicts(
    admin: User,
    kind: Kind | None = None,
    search: Search = "",
    order: wire.ConflictOrder = wire.ConflictOrder.LARGEST,
    limit: PageSize = 100,
    offset: Offset = 0,
) -> wire.Found[wire.Conflict]:
    """Near-copies that train as different families. Search by owner, label, family or id."""
    return admin.fetch(disputes.open_conflicts, kind, search, order, limit, offset)


@admin_only
def get_conflict(admin: User, id: ShortId) -> wire.Conflict:
    """Who said what of each of a conflict's samples."""
    return admin.fetch(disputes.conflict, id)


@admin_only
def list_set_aside(
    admin: User,
    kind: Kind | None = None,
    search: Search = "",
    limit: PageSize = 100,
    offset: Offset = 0,
) -> wire.Found[wire.SetAside]:
    """The samples whose labels the label check kept out. Search by owner, label or id."""
    return admin.fetch(disputes.samples_set_aside, kind, search, limit, offset)


@admin_only
def settle_conflict(admin: User, id: ShortId, request: wire.Settlement) -> wire.RulingPlan:
    """Let a conflict's samples train as one family, or not at all. Owners' labels stay."""
    choice = request.family, request.new
    return rule(admin, request, lambda c: rulings.propose_settlement(c, id, *choice))


@admin_only
def name_cluster(admin: User, id: ClusterId, request: wire.ClusterNaming) -> wire.RulingPlan:
    """Let the samples of a cluster across owners train as this family. They stay unlabelled."""
    server = admin.server
    server.inference.refresh()
    found = emerging.survey(server.database, dict(server.inference.served), None, _SMALLEST_CLUSTER)
    admin.charge(found.judged)
    if (cluster := found.find(id)) is None:
        raise NotFoundError(
            f"there is no cluster {id} now. An id changes with the cluster's samples: "
            "see `malkin admin family clusters`"
        )
    return name_found_cluster(admin, cluster, request)


@admin_only
def name_found_cluster(
    admin: User, cluster: emerging.FoundCluster, request: wire.ClusterNaming
) -> wire.RulingPlan:
    """Name a cluster of an earlier survey, without those since labelled, withdrawn or made red."""
    members = [(member.owner, member.id) for member in cluster.members]
    naming = cluster.kind, cluster.id, members, request.family
    return rule(admin, request, lambda c: rulings.propose_name(c, *naming))


@admin_only
def list_rulings(
    admin: User, search: Search = "", limit: PageSize = 100, offset: Offset = 0
) -> wire.Found[wire.Ruling]:
    """The rulings, newest first."""
    return admin.fetch(rulings.history, search.strip(), limit, offset)


@admin_only
def undo_ruling(admin: User, id: ShortId, request: wire.RulingRequest) -> wire.RulingPlan:
    """Take a ruling back. Undoing a release rejects its labels."""
    return rule(admin, request, lambda c: rulings.propose_undo(c, id))


@needs(Scope.UPLOAD)
def own_disputes(user: User, limit: PageSize = 100, after: AfterId = None) -> list[wire.Dispute]:
    """The caller's samples that are in a conflict, set aside or ruled on, in the order of ids."""
    return user.fetch(disputes.of_owner, user.id, limit, after)


@needs(Scope.UPLOAD)
def decline_names(user: User, request: wire.Declining) -> wire.Declined:
    """Stop these unlabelled samples from training under the name that the admin gave them."""
    with user.write() as connection:
        return wire.Declined(rulings.decline_names(connection, user.caller, request.ids))


@admin_only
def rule(
    admin: User, request: wire.RulingRequest, propose: Callable[[Connection], Proposal]
) -> wire.RulingPlan:
    """Plan a ruling and, unless this is a dry run, carry it out."""
    if request.dry_run:
        return admin.fetch(propose).plan()
    with admin.write() as connection:
        proposal = propose(connection)
        if proposal.steps and request.digest and request.digest != proposal.plan().digest:
            raise ConflictError("the samples have changed since the preview: look again")
        return rulings.carry_out(connection, admin.name, replace(proposal, hint=""))
