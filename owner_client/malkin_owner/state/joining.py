"""How an invitation becomes credentials, and what a manager's machine adds to one."""

import base64
import secrets
import ssl
from contextlib import closing, suppress
from dataclasses import astuple, dataclass, field
from pathlib import Path
from typing import Self

import msgspec

from malkin_core.codecs.tensor import DEFAULT_NOISE, check_level
from malkin_core.errors import AuthenticationError, ConflictError, InputError
from malkin_core.labels.names import name_key
from malkin_core.private_files import write_private
from malkin_core.transport import Connection, answer_in
from malkin_core.trust import trusting
from malkin_core.wire.accounts import Grant, Invitation, JoinRequest, fingerprint
from malkin_core.wire.coding import plain
from malkin_owner.results import Bounds
from malkin_owner.state.agreement import Agreement
from malkin_owner.state.home import Credentials, OwnerHome
from malkin_owner.state.keys import AccountKey

_HANDOVER_PREFIX = "malkin2."
_HandoverFields = tuple[
    tuple[str, str, str, str], str | None, float, dict[str, tuple[int, int, int]]
]


@dataclass(frozen=True)
class Handover:
    """An invitation with the inviter's settings. It is put together where the server cannot see.

    Earlier releases refuse it, and so cannot join without the key or the noise.
    """

    invitation: Invitation
    key: AccountKey | None = field(repr=False)
    noise: float
    agreement: Agreement

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Return None for an invitation as the server makes it."""
        if not (text := "".join(text.split())).startswith(_HANDOVER_PREFIX):
            return None
        try:
            packed = base64.urlsafe_b64decode(text.removeprefix(_HANDOVER_PREFIX) + "==")
            fields, key, noise, bounds = msgspec.json.decode(packed, type=_HandoverFields)
        except (ValueError, msgspec.DecodeError) as error:
            raise InputError(
                "this is not a whole invitation: copy the line that `owner invite` printed"
            ) from error
        check_level(noise)
        agreement = Agreement({kind: Bounds(*most) for kind, most in bounds.items()})
        return cls(Invitation(*fields), AccountKey.parse(key) if key else None, noise, agreement)

    def __str__(self) -> str:
        bounds = {kind: astuple(most) for kind, most in self.agreement.bounds.items()}
        key = self.key.secret if self.key else None
        packed = msgspec.json.encode([astuple(self.invitation), key, self.noise, bounds])
        return _HANDOVER_PREFIX + base64.urlsafe_b64encode(packed).decode().rstrip("=")


def unverified_tls() -> ssl.SSLContext:
    """Return TLS settings that accept any certificate. Never send a secret under them."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def join(home: OwnerHome, text: str) -> bool:
    """Trade an invitation for credentials, and return whether it came from within the account.

    Joining again keeps the ledger and the agreement, and never lowers the noise.
    """
    handover = Handover.parse(text)
    invitation = handover.invitation if handover else Invitation.parse(text)
    given_key = handover.key if handover else None
    previous = home.credentials() if home.has_joined else None
    if previous and not _is_same_account(previous, invitation):
        raise ConflictError(
            f"{home.path} already belongs to {previous.name!r} at {previous.url}: "
            "set MALKIN_OWNER_HOME to another folder for this invitation"
        )
    retry_file = home.path / "joining.key"
    headers = {"Idempotency-Key": _retry_key(retry_file)}  # If this fails, nothing is used up.
    ca_pem = _fetch_authority(invitation) if invitation.fingerprint else None
    request = plain(JoinRequest(invitation.secret, given_key.check if given_key else None))
    with closing(Connection(invitation.url, trusting(ca_pem))) as connection:
        grant = answer_in(connection.send("POST", "/join", json=request, headers=headers), Grant)
    key = previous.noise_key if previous else secrets.token_hex(32)
    noise = previous.noise if previous else DEFAULT_NOISE
    if handover:
        key, noise = given_key.secret if given_key else key, max(noise, handover.noise)
        if not previous:
            handover.agreement.save(home)
    home.save(Credentials(invitation.url, ca_pem, grant.name, grant.token, key, noise))
    retry_file.unlink(missing_ok=True)
    return bool(handover) or grant.by_manager


def _retry_key(file: Path) -> str:
    """Return a secret that lets this folder, and no other, ask again for a lost answer."""
    with suppress(FileExistsError):
        write_private(file, secrets.token_hex(32).encode(), replace=False)
    return file.read_text()


def _is_same_account(credentials: Credentials, invitation: Invitation) -> bool:
    same_authority = (
        credentials.ca_pem and fingerprint(credentials.ca_pem) == invitation.fingerprint
    )
    same_server = same_authority or credentials.url == invitation.url
    return bool(same_server) and name_key(credentials.name) == name_key(invitation.name)


def _fetch_authority(invitation: Invitation) -> str:
    """Download the server's CA certificate. Only the invitation's fingerprint vouches for it."""
    with closing(Connection(invitation.url, unverified_tls())) as connection:
        ca_pem = connection.send("GET", "/ca.pem").text
    if fingerprint(ca_pem) != invitation.fingerprint:
        raise AuthenticationError(
            f"the certificate authority of {invitation.url} does not match the invitation's "
            "fingerprint: this is another server, or someone is intercepting the connection"
        )
    return ca_pem
