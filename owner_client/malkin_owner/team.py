"""An account's users, its invitations, and tokens for pipelines."""

from dataclasses import replace
from math import inf

from msgspec import UNSET

from malkin_core.errors import InputError, NotFoundError
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import Invitation, IssuedInvitation, OpenInvitation, Scope
from malkin_core.wire.teams import (
    AccountUser,
    IssuedToken,
    TokenRequest,
    UserChange,
    UserInvitationRequest,
)
from malkin_owner.state.agreement import Agreement
from malkin_owner.state.session import OwnerSession


class Team:
    """A client's `team`."""

    def __init__(self, session: OwnerSession) -> None:
        self._session = session

    def invite(
        self,
        name: str,
        *,
        scope: Scope | None = None,
        days: float | None = None,
        valid_days: float = 7,
        add_machine: bool = False,
        replace_tokens: bool = False,
    ) -> IssuedInvitation:
        """Invite a user, by default with the scope upload and no expiry. It needs a manager.

        The result's `invitation` is for `join`. It holds this machine's noise level and agreement
        and, unless the scope is classify, the account key; the server sees none of these.
        An existing user needs `add_machine`, or `replace_tokens` to end its earlier ones.
        """
        from malkin_owner.state.joining import Handover

        session = self._session
        agreement = Agreement.load(session.home)
        request = UserInvitationRequest(
            name, scope, _finite(days), valid_days, add_machine, replace_tokens, session.key.check
        )
        issued = session.connection.post("/account/invitations", request, IssuedInvitation)
        may_upload = Scope.CLASSIFY not in (scope, issued.scope)
        handover = Handover(
            Invitation.parse(issued.invitation),
            session.key if may_upload else None,
            session.credentials.noise,
            agreement,
        )
        return replace(issued, invitation=str(handover))

    def invitations(self) -> list[OpenInvitation]:
        """Return the invitations into the account that can still be used."""
        return self._session.connection.get("/account/invitations", list[OpenInvitation])

    def cancel_invitation(self, invitation_id: str) -> None:
        """End one unused invitation."""
        if not any(found.id == invitation_id for found in self.invitations()):
            # The invitation itself, given by mistake, must not take the key to the server.
            raise NotFoundError("no open invitation has that id: see `owner invitations`")
        self._session.connection.tell("DELETE", f"/account/invitations/{invitation_id}")

    def users(self) -> list[AccountUser]:
        """Return the account's users. Whoever is not a manager sees only itself."""
        return self._session.connection.get("/account/users", list[AccountUser])

    def change_user(
        self, name: str, *, scope: Scope | None = None, days: float | None = None
    ) -> AccountUser:
        """Change a user's scope, or let its access end in so many days; `math.inf` means never."""
        request = UserChange(scope, UNSET if days is None else _finite(days))
        return self._session.connection.call("PATCH", self._path_of(name), request, AccountUser)

    def remove_user(self, name: str) -> AccountUser:
        """Remove a user with its tokens, sessions and open invitations. The samples stay."""
        return self._session.connection.call("DELETE", self._path_of(name), None, AccountUser)

    def new_token(
        self, label: str, *, scope: Scope = Scope.CLASSIFY, days: float | None = None
    ) -> IssuedToken:
        """Make a token for a pipeline. It belongs to your user, and ends with that user."""
        request = TokenRequest(label, scope, _finite(days))
        return self._session.connection.post("/account/tokens", request, IssuedToken)

    def _path_of(self, name: str) -> str:
        self._session.account().scope.require(Scope.MANAGE)  # Only a manager sees the others.
        for user in self.users():
            if name_key(user.name) == name_key(name):
                return f"/account/users/{user.id}"
        raise NotFoundError(f"the account has no user named {name!r}: see `owner users`")


def _finite(days: float | None) -> float | None:
    """Return None for no expiry. JSON would turn "not a number" into that, too."""
    if days is not None and not days > 0:
        raise InputError(f"the days must be more than 0, not {days}")
    return None if days == inf else days
