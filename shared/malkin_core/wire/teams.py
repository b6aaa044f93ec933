"""An account's users, and the invitations and tokens that its managers make."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import UNSET, Meta, UnsetType

from malkin_core.wire.accounts import InvitationDays, Scope, Token
from malkin_core.wire.coding import Body
from malkin_core.wire.samples import SampleId

AccessDays = Annotated[float, Meta(gt=0, le=3650)]


class UserInvitationRequest(Body):
    """Invite a new user, by default with the scope upload. `days` limits the user's access.

    An existing user needs `add_machine` or `replace_tokens`, and keeps its scope; `days` then
    limits the new token. `valid_days` is how long the invitation itself can be used.
    `key_check` identifies the key that the manager will add to the invitation.
    """

    name: str
    scope: Scope | None = None
    days: AccessDays | None = None
    valid_days: InvitationDays = 7
    add_machine: bool = False
    replace_tokens: bool = False
    key_check: SampleId | None = None


class UserChange(Body):
    """`days` counts from now, and null means no expiry. What is left out stays as it is."""

    scope: Scope | None = None
    days: AccessDays | UnsetType | None = UNSET


class TokenRequest(Body):
    """`label` names the token in lists and in the audit log."""

    label: str
    scope: Scope = Scope.CLASSIFY
    days: AccessDays | None = None


@dataclass(frozen=True)
class AccountUser:
    """A person or a machine with access to an account. `current` marks the caller's."""

    id: str
    account: str
    name: str
    scope: Scope
    invited_by: str | None
    created_at: str
    expires_at: str | None
    current: bool


@dataclass(frozen=True, kw_only=True)
class IssuedToken(Token):
    """A new token with its secret, which is never shown again."""

    token: str
