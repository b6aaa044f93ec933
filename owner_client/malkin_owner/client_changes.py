"""More of the client."""

from malkin_owner.state.session import OwnerSession


class ChangesMethods:
    session: OwnerSession
