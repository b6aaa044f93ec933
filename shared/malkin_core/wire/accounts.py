"""Accounts, invitations, tokens and the audit log."""

import base64
import hashlib
import json
from dataclasses import astuple, dataclass
from typing import Annotated, Any, Self

from msgspec import Meta

from malkin_core.errors import InputError
from malkin_core.labels.names import clean_name
from malkin_core.wire.coding import Body, OpenEnum

# Who the audit log and the jobs name when the server acts by itself.
SERVER_ACTOR = "malkin"

_INVITATION_PREFIX = "malkin1."


class Role(OpenEnum):
    OWNER = "owner"
    ADMIN = "admin"


class Scope(OpenEnum):
    """What a user or a token may do. Each scope includes those before it."""

    CLASSIFY = "classify"  # Ask for verdicts, and see nothing of the account's samples.
    UPLOAD = "upload"  # Store, see, change and withdraw the account's samples.
    MANAGE = "manage"  # Decide for the account: its users, their tokens, and what it shares.

    def includes(self, other: "Scope") -> bool:
        return _SCOPES.index(self) >= _SCOPES.index(other)


_SCOPES = tuple(Scope)


class JoinRequest(Body):
    secret: str


class InvitationRequest(Body):
    """`name` is new, or an existing account's exact name.

    `add_machine` leaves the existing account's tokens working.
    """

    name: str
    role: Role = Role.OWNER
    days: Annotated[float, Meta(gt=0, le=365)] = 7
    add_machine: bool = False


class AccountRequest(Body):
    """A request about one account. Its name travels in the body, since it may hold a slash."""

    name: str

    def __post_init__(self) -> None:
        self.name = clean_name(self.name, "an account name")


class Revocation(AccountRequest):
    """With `withdraw`, all of the owner's samples are withdrawn too."""

    withdraw: bool = False


class AccountLimits(AccountRequest):
    """`quota` is in stored samples, `rate_limit` in tensors a minute. Null changes nothing."""

    quota: Annotated[int, Meta(ge=0, le=10**12)] | None = None
    rate_limit: Annotated[int, Meta(ge=1, le=10**12)] | None = None


@dataclass(frozen=True)
class Account:
    name: str
    role: Role
    samples: int
    quota: int
    rate_limit: int
    revoked: bool


@dataclass(frozen=True)
class Grant:
    name: str
    role: Role
    token: str


class TokenOrigin(OpenEnum):
    """How a token came to be. `UPGRADE` marks those from before origins were kept."""

    INVITATION = "invitation"
    ROTATION = "rotation"
    SERVER = "server"
    SESSION = "session"
    UPGRADE = "upgrade"


@dataclass(frozen=True)
class Token:
    """What may be shown of a token. `name` is its account's; `current` marks the caller's."""

    id: str
    name: str
    origin: TokenOrigin
    parent_id: str | None
    created_at: str | None
    expires_at: str | None
    current: bool


class Purpose(OpenEnum):
    NEW_ACCOUNT = "new-account"
    REPLACE_TOKENS = "replace-tokens"
    ADD_MACHINE = "add-machine"


@dataclass(frozen=True)
class OpenInvitation:
    """`id` is no secret. `effect` says in words what using the invitation does."""

    id: str
    name: str
    role: Role
    purpose: Purpose
    effect: str
    invited_by: str | None
    expires_at: str


@dataclass(frozen=True)
class IssuedInvitation(OpenInvitation):
    invitation: str


@dataclass(frozen=True)
class AuditEntry:
    number: int
    at: str
    actor: str
    action: str
    detail: dict[str, Any]


@dataclass(frozen=True)
class Invitation:
    """One line that lets an owner join with no trust on first use.

    An empty `fingerprint` means that a publicly trusted authority vouches for the server.
    """

    url: str
    fingerprint: str
    name: str
    secret: str

    @classmethod
    def parse(cls, text: str) -> Self:
        # Mail programs wrap long lines.
        encoded = "".join(text.split()).removeprefix(_INVITATION_PREFIX)
        try:
            invitation = cls(*map(str, json.loads(base64.urlsafe_b64decode(encoded + "=="))))
        except (ValueError, TypeError) as error:
            raise InputError(
                "this is not a whole invitation: copy the line that `malkin admin invite` printed"
            ) from error
        if not invitation.url.startswith("https://"):
            raise InputError("the invitation's URL is not HTTPS")
        return invitation

    def __str__(self) -> str:
        fields = json.dumps(astuple(self), separators=(",", ":")).encode()
        return _INVITATION_PREFIX + base64.urlsafe_b64encode(fields).decode().rstrip("=")


def fingerprint(ca_pem: str) -> str:
    """Hash the whole text, so that no further certificate can ride along unvouched."""
    return hashlib.sha256("".join(ca_pem.split()).encode()).hexdigest()
