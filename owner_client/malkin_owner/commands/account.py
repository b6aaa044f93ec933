"""Commands on the owner's account, key and settings, and `owner doctor`."""

import sys
from typing import Annotated

import typer

from malkin_core.cli.options import TokenId, show_tokens
from malkin_core.cli.terminal import AsJson, example, note, say, say_json, show
from malkin_core.wire.accounts import Scope
from malkin_owner.client import Client
from malkin_owner.commands.models import PORTABLE_CHOICE
from malkin_owner.doctor.checks import diagnose, who_is
from malkin_owner.state import keys

app = typer.Typer()


@app.command(epilog=example("owner join malkin1.WyJodHRwczovL2..."))
def join(
    invitation: Annotated[
        str,
        typer.Argument(
            help="The line that `malkin admin invite` or `owner invite` printed. With -, it is "
            "read from standard input, and stays out of `ps` and your shell's history."
        ),
    ],
    as_json: AsJson = False,
) -> None:
    """Join a server. The credentials go to MALKIN_OWNER_HOME, or else ~/.malkin/owner."""
    with Client.join(_read_secret("Invitation") if invitation == "-" else invitation) as client:
        account, url = client.account(), client.credentials.url
        may_upload = account.scope.includes(Scope.UPLOAD)
        note(client.what_leaves())
        if client.credentials.noise:
            note(f"Noise of level {client.credentials.noise:g} is added to every tensor.")
        if account.scope is Scope.MANAGE:
            note(PORTABLE_CHOICE)
        if may_upload and not client.session.key_status().matches:
            note(f"Before you upload: {keys.FOREIGN_KEY}. {keys.FOREIGN_KEY_REMEDY}")
    joined = {"name": account.name, "url": url, "home": str(client.home.path)}
    joined_as = {"user": account.user, "scope": account.scope, "expires_at": account.expires_at}
    step = "owner upload FILE --family NAME" if may_upload else "owner classify FILE"
    show(joined | joined_as, as_json, f"Joined {url} as {who_is(account)}. Next: {step}")


def _read_secret(prompt: str) -> str:
    is_typed = sys.stdin.isatty()
    return typer.prompt(prompt, hide_input=True, err=True) if is_typed else sys.stdin.read()


@app.command(
    epilog=example('curl -H "Authorization: Bearer $(owner token)" ...', "owner token --rotate")
)
def token(
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Replace it. All other tokens stay.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print your token, for curl or the console."""
    with Client() as client:
        if rotate:
            client.rotate_token()
        credentials = client.credentials
    show({"url": credentials.url, "token": credentials.token}, as_json, credentials.token)


@app.command(epilog=example("owner tokens"))
def tokens(as_json: AsJson = False) -> None:
    """List your tokens and console sessions, or as a manager all the account's.

    The current one is this machine's.
    """
    with Client() as client:
        show_tokens(client.tokens(), as_json)


@app.command(epilog=example("owner end-token 5f0c2a91d3b7e648"))
def end_token(
    id: TokenId,
    current: Annotated[
        bool, typer.Option("--current", help="End it even if this machine uses it.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """End one token, such as a lost machine's, and the console sessions that it began."""
    with Client() as client:
        client.end_token(id, current=current)
    show({"ended": id}, as_json, f"Ended token {id}.")


@app.command(epilog=example("owner noise 0.02"))
def noise(
    level: Annotated[
        float | None, typer.Argument(help="The deviation, as a share of each view's peak.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show or set the noise in every tensor that you send. More reveals less and costs accuracy."""
    with Client() as client:
        if level is not None:
            client.set_noise(level)
        level = client.credentials.noise
    show({"noise": level}, as_json, f"Noise level: {level:g}")


@app.command(epilog=example("owner key > account.key", "owner key --import < account.key"))
def key(
    do_import: Annotated[
        bool, typer.Option("--import", help="Take the account's key from standard input.")
    ] = False,
    do_replace: Annotated[
        bool, typer.Option("--replace", help="The account's key is lost: use this machine's.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print the secret key by which all your machines give a file the same id.

    Keep a copy, and never give it to the server's operator.
    """
    if do_import and do_replace:
        raise typer.BadParameter("give only one of --import and --replace")
    with Client() as client:
        secret = client.credentials.noise_key
        if do_import:
            client.import_key(_read_secret("Key"))
        elif do_replace:
            client.replace_key()
        else:
            show({"key": secret}, as_json, secret)
            return
    show({"matches": True}, as_json, "This machine has the account's key. Next: owner sync")


@app.command(epilog=example("owner doctor"))
def doctor(as_json: AsJson = False) -> None:
    """Say why this client cannot work, and what to do about it."""
    checks = diagnose()
    for check in checks:
        if as_json:
            about = {"finding": check.finding, "remedy": check.remedy}
            say_json({"check": check.name, "ok": check.ok, **about})
            continue
        say(f"{'ok' if check.ok else 'FAIL':<6}{check.name:<13}{check.finding}")
        if check.remedy:
            say(f"{'':<19}{check.remedy}")
    raise typer.Exit(next((check.exit_code for check in checks if not check.ok), 0))
