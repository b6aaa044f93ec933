"""Find out why a client cannot work. Checks run in order, as far as each lets the next."""

import os
import shlex
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from malkin_core.errors import AuthenticationError, ExitCode, MalkinError
from malkin_core.trust import trusting
from malkin_core.wire.accounts import OwnAccount, Scope
from malkin_core.wire.samples import StoredSample
from malkin_owner.doctor.network import NoRetryConnection, network_checks
from malkin_owner.results import Check
from malkin_owner.samples.encoding import Encoder
from malkin_owner.state.home import OwnerHome
from malkin_owner.state.keys import FOREIGN_KEY, FOREIGN_KEY_REMEDY
from malkin_owner.state.ledger import Ledger
from malkin_owner.state.session import OwnerSession

_INVITATION = (
    "Ask a manager of your account, or the admin, for an invitation under your name, "
    "and run `owner join INVITATION`."
)


def diagnose(home: str | Path | None = None) -> list[Check]:
    """Check the state folder, the network, the certificate, the clock, the token and the codecs."""
    return list(_checks(OwnerHome.at(home)))


def who_is(account: OwnAccount) -> str:
    """Name the account, and the user, scope and expiry where they are not a sole owner's."""
    who = account.name
    if account.user not in (None, account.name):
        who = f"{account.user} of {account.name}"
    if account.scope is not Scope.MANAGE:
        who += f", with the scope {account.scope}"
    return f"{who}, until {account.expires_at}" if account.expires_at else who


def _checks(home: OwnerHome) -> Iterator[Check]:
    try:
        credentials = home.credentials()
        trust = trusting(credentials.ca_pem)
    except AuthenticationError as error:
        remedy = f"{_INVITATION} If you joined in another folder, set MALKIN_OWNER_HOME to it."
        yield Check("joined", str(error), remedy, ExitCode.NOT_AUTHORISED)
        return
    except (OSError, ValueError, TypeError) as error:
        remedy = f"Make it readable to your user. If it is damaged, remove it. {_INVITATION}"
        finding = f"cannot use {home.credentials_file}: {error}"
        yield Check("joined", finding, remedy, ExitCode.NOT_AUTHORISED)
        return
    yield Check("joined", f"as {credentials.name}, with the state in {home.path}")
    yield _permissions(home.path)
    yield _ledger(home)
    try:
        connection = NoRetryConnection(credentials.url, trust, credentials.token)
    except MalkinError as error:
        yield Check("network", str(error), "Correct the variable, or unset it.", error.exit_code)
        return
    with closing(connection):
        is_up = yield from network_checks(connection)
        if is_up:
            session = OwnerSession(home)
            session.connection = connection
            yield from _account_checks(session)


def _permissions(folder: Path) -> Check:
    paths, quoted = [folder, *folder.glob("*.json"), *folder.glob("*.db")], shlex.quote(str(folder))
    if locked := [path for path in paths if not os.access(path, os.R_OK | os.W_OK)]:
        remedy = f"Give the folder to your user, and run `chmod -R u+rwX {quoted}`."
        return Check("permissions", f"you cannot write {locked[0]}", remedy, ExitCode.FAILED)
    # The folder may have been made by the user: then it is enough that others cannot change it.
    exposed = [p for p in paths if p.stat().st_mode & (0o002 if p == folder else 0o077)]
    if exposed and os.name == "posix":
        finding = f"other users have access to {', '.join(map(str, exposed))}"
        remedy = f"Run `chmod -R go-rwx {quoted}`, then `owner token --rotate`."
        return Check("permissions", finding, remedy, ExitCode.FAILED)
    return Check("permissions", "only you can read the credentials and the ledger")


def _ledger(home: OwnerHome) -> Check:
    try:
        count = len(Ledger(home.ledger_file).ids()) if home.ledger_file.exists() else 0
    except MalkinError as error:
        remedy = "Restore it from a backup, or move it away and upload your files again."
        return Check("ledger", str(error), remedy, ExitCode.FAILED)
    return Check("ledger", f"it records {count} samples")


def _stale_kinds(session: OwnerSession) -> Counter[str]:
    stored = session.connection.pages("/samples", StoredSample, all_kinds=True)
    return Counter(sample.kind for sample in stored if not sample.synced)


def _quota(account: OwnAccount) -> Check:
    usage = f"{account.samples} samples stored, of {account.quota} allowed"
    if account.samples < account.quota:
        return Check("quota", usage)
    return Check("quota", usage, "Withdraw some, or ask the admin for more.", ExitCode.FAILED)


def _account_checks(session: OwnerSession) -> Iterator[Check]:
    try:
        account = session.account()
    except MalkinError as error:
        remedy = _INVITATION if isinstance(error, AuthenticationError) else "Try again in a minute."
        yield Check("token", str(error), remedy, error.exit_code)
        return
    yield Check("token", f"the server knows you as {who_is(account)}")
    if may_upload := account.scope.includes(Scope.UPLOAD):
        yield _quota(account)

    try:
        if may_upload and not session.key_status().matches:
            yield Check("key", FOREIGN_KEY, FOREIGN_KEY_REMEDY, ExitCode.FAILED)
        encoder = Encoder.fetch(session)
        for used in encoder.codecs.values():
            for codec_id in filter(None, (used.current, used.serving)):
                encoder.codec(codec_id)
        stale = _stale_kinds(session) if may_upload else None
    except (MalkinError, OSError) as error:
        remedy = "Run `owner doctor` again. If this stays, install the server's version of malkin."
        yield Check("codec", str(error), remedy, ExitCode.FAILED)
        return
    if proposals := encoder.proposals():
        finding = f"the server asks for more than you have agreed to send: {proposals[0].reveals}"
        yield Check("codec", finding, "Run `owner agree`, then `owner sync`.", ExitCode.FAILED)
    elif stale:
        finding = f"{stale.total()} of your {' and '.join(stale)} samples are under a stale codec"
        yield Check("codec", finding, "Run `owner sync` where they were uploaded.", ExitCode.FAILED)
    elif may_upload:
        yield Check("codec", "your samples are under the current codecs")
    else:
        yield Check("codec", "this machine has the current codecs")

    if kinds := [kind for kind, used in encoder.codecs.items() if used.serving]:
        yield Check("model", f"the server gives verdicts for {', '.join(kinds)}")
    else:
        remedy = (
            "Upload labelled samples of at least two families (`owner upload --family NAME`), "
            "then have the admin run `malkin admin retrain`."
        )
        finding = "there is none yet: uploads work, verdicts do not"
        yield Check("model", finding, remedy, ExitCode.NO_MODEL)
