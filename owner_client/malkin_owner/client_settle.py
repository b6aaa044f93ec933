"""The client's methods on disputed labels."""

from malkin_core.labels.labelling import Paths
from malkin_owner.samples import disputes
from malkin_owner.samples.disputes import OwnDispute
from malkin_owner.state.session import OwnerSession


class SettleMethods:
    session: OwnerSession

    def disputes(self) -> list[OwnDispute]:
        """Return this owner's samples that are in a conflict, set aside or ruled on, and why."""
        return disputes.own_disputes(self.session)

    def decline_name(self, targets: Paths) -> int:
        """Stop unlabelled samples from training under the admin's name; return how many did."""
        return disputes.decline_names(self.session, targets)
