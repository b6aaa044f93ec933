"""More of the client."""

from malkin_owner.state.session import OwnerSession


class LedgerMethods:
    session: OwnerSession
