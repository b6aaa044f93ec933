"""Accounts, invitations, tokens and the audit log."""

import base64
import hashlib
import json
from dataclasses import astuple, dataclass
from typing import Annotated, Any, Self

from msgspec import Meta

from malkin_core.errors import ForbiddenError, InputError
from malkin_core.labels.names import clean_name
from malkin_core.wire.coding import Body, OpenEnum
from malkin_core.wire.samples import SampleId

# Who the audit log and the jobs name when the server acts by itself.
SERVER_ACTOR = "malkin"

_INVITATION_PREFIX = "malkin1."

InvitationDays = Annotated[float, Meta(gt=0, le=365)]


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

    def require(self, needed: "Scope") -> None:
        if not self.includes(needed):
            raise ForbiddenError(
                f"this needs the scope {needed}, and your token has the scope {self}: "
                "ask a manager of your account"
            )


_SCOPES = tuple(Scope)


class JoinRequest(Body):
    """With a `key_check` that is not the account's, the invitation is refused and stays unused."""

    secret: str
    key_check: SampleId | None = None


class InvitationRequest(Body):
    """`name` is new, or an existing account's exact name.

    `user` is the manager whom it makes or lets back in. `add_machine` leaves that user's tokens
    working.
    """

    name: str
    role: Role = Role.OWNER
    days: InvitationDays = 7
    add_machine: bool = False
    user: str | None = None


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
class OwnAccount(Account):
    """The caller's account, with its user and the scope and expiry of its token."""

    user: str | None = None
    scope: Scope = Scope.MANAGE
    expires_at: str | None = None


@dataclass(frozen=True)
class Grant:
    """`by_manager` says that the invitation came from within the account, not from the admin."""

    name: str
    role: Role
    token: str
    by_manager: bool = False


class TokenOrigin(OpenEnum):
    """How a token came to be. `UPGRADE` marks those from before origins were kept."""

    INVITATION = "invitation"
    MANAGER = "manager"
    ROTATION = "rotation"
    SERVER = "server"
    SESSION = "session"
    UPGRADE = "upgrade"


@dataclass(frozen=True)
class Token:
    """What may be shown of a token. `name` is its account's; `current` marks the caller's.

    `scope` and `expires_at` are the lesser of the token's and its user's.
    """

    id: str
    name: str
    origin: TokenOrigin
    parent_id: str | None
    created_at: str | None
    expires_at: str | None
    current: bool
    user: str | None = None
    label: str | None = None
    scope: Scope = Scope.MANAGE


class Purpose(OpenEnum):
    NEW_ACCOUNT = "new-account"
    NEW_USER = "new-user"
    REPLACE_TOKENS = "replace-tokens"
    ADD_MACHINE = "add-machine"


@dataclass(frozen=True)
class OpenInvitation:
    """`id` is no secret. `effect` says in words what using the invitation does.

    `name` is the account's. `expires_at` ends the invitation, `access_expires_at` what it gives.
    """

    id: str
    name: str
    role: Role
    purpose: Purpose
    effect: str
    invited_by: str | None
    expires_at: str
    user: str | None = None
    scope: Scope = Scope.MANAGE
    access_expires_at: str | None = None


@dataclass(frozen=True, kw_only=True)
class IssuedInvitation(OpenInvitation):
    invitation: str


@dataclass(frozen=True)
class AuditEntry:
    """`actor` is an account or the server. `token` is the label of a token that has one."""

    number: int
    at: str
    actor: str
    action: str
    detail: dict[str, Any]
    user: str | None = None
    token: str | None = None


@dataclass(frozen=True)
class Invitation:
    """One line that lets an owner join with no trust on first use.

    An empty `fingerprint` means that a publicly trusted authority vouches for the server.
    """

    url: str
    fingerprint: str
    name: str
    secret: str

    def __post_init__(self) -> None:
        if not self.url.startswith("https://"):
            raise InputError("the invitation's URL is not HTTPS")

    @classmethod
    def parse(cls, text: str) -> Self:
        # Mail programs wrap long lines.
        encoded = "".join(text.split()).removeprefix(_INVITATION_PREFIX)
        try:
            return cls(*map(str, json.loads(base64.urlsafe_b64decode(encoded + "=="))))
        except (ValueError, TypeError) as error:
            raise InputError(
                "this is not a whole invitation: copy the line that `invite` printed"
            ) from error

    def __str__(self) -> str:
        fields = json.dumps(astuple(self), separators=(",", ":")).encode()
        return _INVITATION_PREFIX + base64.urlsafe_b64encode(fields).decode().rstrip("=")


def fingerprint(ca_pem: str) -> str:
    """Hash the whole text, so that no further certificate can ride along unvouched."""
    return hashlib.sha256("".join(ca_pem.split()).encode()).hexdigest()
