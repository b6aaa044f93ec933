"""An owner's samples whose labels are in doubt, or that the admin has ruled on."""

from dataclasses import dataclass

from malkin_core.labels.labelling import Paths
from malkin_core.wire.rulings import Declined, Declining, Dispute
from malkin_owner.samples import stored
from malkin_owner.samples.batches import id_batches
from malkin_owner.samples.tracking import follow_colleagues
from malkin_owner.state.session import OwnerSession


@dataclass(frozen=True)
class OwnDispute(Dispute):
    """`paths` are the sample's files, as far as the ledger knows them."""

    paths: list[str]


def own_disputes(session: OwnerSession) -> list[OwnDispute]:
    found = list(session.connection.pages("/disputes", Dispute))
    follow_colleagues(session)
    paths = session.ledger.paths([one.id for one in found])
    own = [OwnDispute(**vars(one), paths=paths[one.id]) for one in found]
    return sorted(own, key=lambda one: (one.state, one.paths))


def decline_names(session: OwnerSession, targets: Paths) -> int:
    requests = (Declining(list(ids)) for ids in id_batches(stored.find(session, targets)))
    return sum(session.connection.post("/disputes/decline", r, Declined).samples for r in requests)
