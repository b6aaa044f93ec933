"""An owner's session with its server."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from malkin_core.errors import ConflictError
from malkin_core.wire.accounts import Grant, OwnAccount
from malkin_core.wire.samples import KeyStatus
from malkin_owner.state.home import Credentials, OwnerHome
from malkin_owner.state.keys import AccountKey
from malkin_owner.state.ledger import Ledger
from malkin_owner.state.models import PortableModels
from malkin_owner.state.red import RedMarks

if TYPE_CHECKING:  # Work that stays on this machine starts sooner without an HTTP client.
    from malkin_core.transport import Connection


@dataclass
class OwnerSession:
    """What the client's parts work with: the state folder, the credentials and the connection.

    The last two are opened on first use, so local work needs neither.
    """

    home: OwnerHome
    may_connect: bool = True

    @cached_property
    def credentials(self) -> Credentials:
        return self.home.credentials()

    @cached_property
    def connection(self) -> "Connection":
        if not self.may_connect:
            raise ConflictError("this needs the server, and a local client makes no connection")
        from malkin_core.transport import Connection
        from malkin_core.trust import trusting

        credentials = self.credentials
        return Connection(credentials.url, trusting(credentials.ca_pem), credentials.token)

    def close(self) -> None:
        if "connection" in vars(self):
            self.connection.close()

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.home.ledger_file)

    @property
    def red(self) -> RedMarks:
        return RedMarks(self.ledger)

    @property
    def models(self) -> PortableModels:
        return PortableModels(self.home)

    @property
    def key(self) -> AccountKey:
        return AccountKey(self.credentials.noise_key)

    def account(self) -> OwnAccount:
        return self.connection.get("/account", OwnAccount)

    def key_status(self, key: AccountKey | None = None) -> KeyStatus:
        """Ask whether this key, by default the machine's own, is the account's."""
        return self.connection.get("/sync/key", KeyStatus, key_check=(key or self.key).check)

    def save(self, **changes: Any) -> None:
        """Change some credentials, keeping what another process has saved meanwhile."""
        self.credentials = replace(self.home.credentials(), **changes)
        self.home.save(self.credentials)

    def rotate_token(self) -> None:
        self.save(token=self.connection.post("/account/token", None, Grant).token)
        self.connection.close()
        del self.connection
        self.account()  # The first use of the new token ends the old one.
