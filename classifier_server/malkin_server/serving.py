"""Set up a home if it is new, and serve HTTPS until told to stop."""

import logging
import secrets
import socket
import ssl
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from cryptography import x509
from threadpoolctl import threadpool_limits

from malkin_core.errors import AuthenticationError, InputError, MalkinError
from malkin_core.private_files import private_folder, write_private
from malkin_core.trust import trusting
from malkin_core.wire.accounts import Role
from malkin_server.actions.context import Identity, Server
from malkin_server.app import create_app
from malkin_server.runtime.certificates import ensure_certificate, handshake, read_authority
from malkin_server.runtime.contact import Contact, setup_lock
from malkin_server.runtime.home import ServerHome
from malkin_server.runtime.listener import Listener
from malkin_server.runtime.opening import open_database
from malkin_server.runtime.upkeep import repeat
from malkin_server.store import accounts, notes
from malkin_server.store.database import Database

_ERASING_SECONDS = 600
_MODEL_POLL_SECONDS = 0.5
_INDEX_POLL_SECONDS = 1.0
_CONTACT_POLL_SECONDS = 0.5
_CERTIFICATE_POLL_SECONDS = 60
_SHUTDOWN_SECONDS = 20
# Longer than clients keep an idle connection, and shorter than the listener's own limit.
_KEEP_ALIVE_SECONDS = 25

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServeOptions:
    """Where and how to serve.

    `url` is what invitations name. `certificate`, `key` and `ca` are an operator's own.
    """

    home: ServerHome
    host: str
    port: int
    database_url: str | None = None
    url: str | None = None
    host_names: tuple[str, ...] = ()
    certificate: Path | None = None
    key: Path | None = None
    ca: Path | None = None
    public_ca: bool = False  # A proxy in front has a certificate from a public authority.


class Service:
    """One server. Once built, it accepts connections at `url`; `run` then answers them."""

    def __init__(self, options: ServeOptions) -> None:
        self._options, self._stopped = options, threading.Event()
        private_folder(options.home.path)
        self._setup_lock = setup_lock(options.home)
        with self._setup_lock:
            self._set_up(options, options.home)

    def _set_up(self, options: ServeOptions, home: ServerHome) -> None:
        database_url = home.database_url(options.database_url)
        self._contact = Contact(home, database_url)
        self._contact.refuse_other_database()
        self._listener = _listen(options.host, options.port)
        local_url, self.url = _urls(options, self._listener.getsockname()[1])
        self._hosts = {urlsplit(address).hostname or "" for address in (local_url, self.url)}

        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._loaded_pem, self._expires_at = b"", 0.0
        self._ca_pem = read_authority(options.ca) if options.ca else None
        self.load_certificate()
        if not (options.ca or options.certificate or options.public_ca):
            self._ca_pem = read_authority(home.ca_certificate)
        identity = Identity(self.url, self._ca_pem)

        database = open_database(database_url)
        _ensure_admin_token(database, home)
        self._server = Server(database, identity, _ensure_metrics_token(home))
        self._server.metrics.certificate_expiry.set_function(lambda: self._expires_at)
        self._server.inference.refresh()
        config = uvicorn.Config(
            create_app(self._server),
            ssl_context_factory=lambda *_: self._tls,
            log_config=None,
            ws="none",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=_SHUTDOWN_SECONDS,
        )
        self._uvicorn = Listener(config)
        # An operator's certificate names the public host only.
        self._admin_route = (
            (self.url, identity.ca_pem)
            if options.certificate
            else (local_url, home.ca_certificate.read_text("ascii"))
        )
        self._claim_contact()

    def run(self) -> None:
        """Serve until a signal or `stop`, then finish the requests that have begun."""
        # BLAS threads gain nothing on requests this small, and would starve the worker.
        threadpool_limits(1)
        repeat(self._server.inference.refresh, _MODEL_POLL_SECONDS, self._stopped)
        repeat(self._server.similarity.catch_up, _INDEX_POLL_SECONDS, self._stopped)
        repeat(self.load_certificate, _CERTIFICATE_POLL_SECONDS, self._stopped)
        repeat(lambda: notes.erase_old(self._server.database), _ERASING_SECONDS, self._stopped)
        repeat(self._claim_contact, _CONTACT_POLL_SECONDS, self._stopped)
        try:
            self._uvicorn.run([self._listener])
        finally:
            self._stopped.set()
            self._contact.give_up()
            self._server.database.close()

    def stop(self) -> None:
        self._uvicorn.should_exit = True

    def load_certificate(self) -> None:
        """Renew or reload the certificate. New connections get it, without a restart."""
        # A replica with other host names must not replace the file between its check and its use.
        with self._setup_lock:
            self._load_certificate()

    def _claim_contact(self) -> None:
        if not self._contact.is_ours:
            with self._setup_lock:
                if not self._stopped.is_set():
                    self._contact.claim(*self._admin_route)

    def _load_certificate(self) -> None:
        options = self._options
        if options.certificate is None:
            ensure_certificate(options.home, {*self._hosts, *options.host_names})
        certificate = options.certificate or options.home.server_key
        try:
            pem = certificate.read_bytes()
            expiry = x509.load_pem_x509_certificate(pem).not_valid_after_utc
            if expiry.timestamp() < time.time():
                raise InputError(f"the certificate {certificate} expired on {expiry:%F}: renew it")
            if pem == self._loaded_pem:
                return
            # A failed load spoils a context, so try it on a spare one first.
            spare = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            # An empty password, or OpenSSL would wait for one at the terminal.
            spare.load_cert_chain(certificate, options.key, password="")
            self._check_as_an_owner(spare, certificate)
            self._tls.load_cert_chain(certificate, options.key, password="")
        except (OSError, ValueError) as error:
            raise InputError(
                f"cannot load {certificate} and its key, which must be unencrypted PEM and "
                f"belong together: {error}"
            ) from error
        self._loaded_pem, self._expires_at = pem, expiry.timestamp()
        log.info("loaded a certificate", extra={"expires": expiry})

    def _check_as_an_owner(self, context: ssl.SSLContext, certificate: Path) -> None:
        """Refuse a certificate that does not verify against `--tls-ca`."""
        options = self._options
        # With only --url and --tls-ca, owners see the proxy's certificate and never this one.
        if not (options.certificate or (options.ca and not options.url)):
            return
        # A proxy may reach this server by a name of its own.
        host = None if options.url else urlsplit(self.url).hostname
        try:
            handshake(context, trusting(self._ca_pem), host)
        except ssl.SSLCertVerificationError as error:
            refusal = (
                f"owners would refuse {certificate} ({error.verify_message}): --tls-cert must "
                "hold the certificate and its intermediates, --tls-ca their private authority, "
                "and --host-name a name that the certificate covers"
            )
            if options.ca:
                raise InputError(refusal) from error
            # Owners' machines may know an authority that this one does not.
            log.warning("this machine does not trust the certificate", extra={"cause": refusal})


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048)
    except OSError as error:
        raise MalkinError(
            f"cannot listen on {host} port {port}: {error.strerror}. Choose another with --port"
        ) from error


def _urls(options: ServeOptions, port: int) -> tuple[str, str]:
    """Return the URL for this machine, and the one for owners."""

    def url_of(host: str) -> str:
        return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"

    loopback = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(options.host)
    own_name = socket.gethostname() if loopback else options.host
    url = options.url or url_of(next(iter(options.host_names), own_name))
    if urlsplit(url).scheme != "https" or not urlsplit(url).hostname:
        raise InputError(f"--url must look like https://HOST:PORT, not {url!r}")
    return url_of(loopback or options.host), url.rstrip("/")


def _ensure_metrics_token(home: ServerHome) -> str:
    with suppress(FileExistsError):
        if not home.metrics_token.exists():
            write_private(home.metrics_token, secrets.token_urlsafe(32).encode(), replace=False)
    return home.metrics_token.read_text().strip()


def _ensure_admin_token(database: Database, home: ServerHome) -> None:
    """Make the admin token again if it is lost: whoever can open the database is its admin."""
    with database.write() as connection:
        with suppress(FileNotFoundError, AuthenticationError):
            accounts.authenticate(connection, home.admin_token.read_text().strip())
            return
        admin = accounts.open_account(connection, accounts.LOCAL_ADMIN, Role.ADMIN)
        write_private(home.admin_token, accounts.issue_token(connection, admin.id).encode())
