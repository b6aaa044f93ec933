"""Find the samples nearest to one that is already stored."""

from malkin_core.wire.accounts import Scope
from malkin_core.wire.verdicts import Matches
from malkin_server.actions.context import SampleId, User, needs
from malkin_server.actions.verdicts import _SEARCH_COST, Neighbours
from malkin_server.store import neighbours


@needs(Scope.UPLOAD)
def similar_to_stored(user: User, id: SampleId, limit: Neighbours = 10) -> Matches:
    """The nearest own samples, and others' green ones, to one of the caller's. It is left out."""
    number, tensors = user.fetch(neighbours.tensors_of, user.caller, id)
    user.charge(_SEARCH_COST)
    return user.server.similarity.search(user.id, tensors, limit, leave_out=number)
