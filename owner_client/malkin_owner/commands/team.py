"""Commands on the account's users, invitations and tokens. All but `users` need a manager."""

from math import inf
from shlex import quote
from typing import Annotated

import typer

from malkin_core.cli.options import InvitationId, show_invitations, show_users
from malkin_core.cli.terminal import AsJson, example, note, show
from malkin_core.wire.accounts import Scope
from malkin_owner.client import Client

app = typer.Typer()

UserName = Annotated[str, typer.Argument(help="The user's name.")]
Days = Annotated[float | None, typer.Option(help="End the access after so many days.")]
_SCOPES = "classify only asks for verdicts; upload works with the samples; manage with users too."


@app.command(
    epilog=example(
        "owner invite analyst",
        "owner invite sandbox --scope classify --days 90",
        "owner invite analyst --add-machine",
    )
)
def invite(
    name: UserName,
    scope: Annotated[Scope | None, typer.Option(help=f"{_SCOPES} [default: upload]")] = None,
    days: Days = None,
    valid_days: Annotated[float, typer.Option(help="How long the invitation can be used.")] = 7,
    add_machine: Annotated[
        bool, typer.Option("--add-machine", help="Give an existing user one more token.")
    ] = False,
    replace_tokens: Annotated[
        bool, typer.Option("--replace-tokens", help="The same, but end its earlier tokens.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Print a single-use invitation into your account, for `owner join`.

    It holds your noise level, what you have agreed to send and, unless the scope is classify,
    the account key. The server sees none of these.
    """
    with Client() as client:
        issued = client.team.invite(
            name,
            scope=scope,
            days=days,
            valid_days=valid_days,
            add_machine=add_machine,
            replace_tokens=replace_tokens,
        )
    show(issued, as_json, issued.invitation)
    note(f"{issued.effect} The access {_ends(issued.access_expires_at)}.")
    if issued.scope is not Scope.CLASSIFY:
        note(
            "This line holds the account key, even after it is used: send it privately, "
            "and never through the server's operator."
        )


@app.command(epilog=example("owner invitations"))
def invitations(as_json: AsJson = False) -> None:
    """List the invitations into your account that can still be used."""
    with Client() as client:
        show_invitations(client.team.invitations(), as_json)


@app.command(epilog=example("owner cancel-invitation 5f0c2a91d3b7e648"))
def cancel_invitation(id: InvitationId, as_json: AsJson = False) -> None:
    """End one unused invitation."""
    with Client() as client:
        client.team.cancel_invitation(id)
    show({"cancelled": id}, as_json, f"Cancelled invitation {id}.")


@app.command(epilog=example("owner users"))
def users(as_json: AsJson = False) -> None:
    """List your account's users. If you are not a manager, you see only yourself."""
    with Client() as client:
        show_users(client.team.users(), as_json)


@app.command(
    epilog=example("owner change-user analyst --scope manage", "owner change-user guest --days 30")
)
def change_user(
    name: UserName,
    scope: Annotated[Scope | None, typer.Option(help=_SCOPES)] = None,
    days: Days = None,
    no_expiry: Annotated[bool, typer.Option("--no-expiry", help="Let the access last.")] = False,
    as_json: AsJson = False,
) -> None:
    """Change a user's scope or expiry, with effect on all its tokens and console sessions."""
    if no_expiry and days is not None:
        raise typer.BadParameter("give only one of --days and --no-expiry")
    if scope is None and days is None and not no_expiry:
        raise typer.BadParameter("give --scope, --days or --no-expiry")
    with Client() as client:
        keyless = {user.id for user in client.team.users() if user.scope is Scope.CLASSIFY}
        user = client.team.change_user(name, scope=scope, days=inf if no_expiry else days)
    show(user, as_json, f"{user.name} has the scope {user.scope}, which {_ends(user.expires_at)}.")
    if user.id in keyless and user.scope is not Scope.CLASSIFY:
        note(
            "An invitation to classify holds no account key. Before this user uploads, give it "
            f"one that does: owner invite {quote(user.name)} --replace-tokens"
        )


@app.command(epilog=example("owner remove-user analyst"))
def remove_user(name: UserName, as_json: AsJson = False) -> None:
    """Remove a user, with its tokens, sessions and open invitations. The samples stay."""
    with Client() as client:
        before, tokens = client.team.users(), client.tokens()
        removed = client.team.remove_user(name)
    show(removed, as_json, f"Removed {removed.name}.")
    if labels := sorted({t.label for t in tokens if t.user == removed.name and t.label}):
        note(f"The pipeline tokens that {removed.name} made have ended: {', '.join(labels)}.")
    if invited := [u.name for u in before if u.invited_by == removed.name and u.id != removed.id]:
        note(f"The users whom {removed.name} invited stay: {', '.join(invited)}.")


@app.command(epilog=example("owner new-token sandbox --days 90"))
def new_token(
    label: Annotated[str, typer.Argument(help="Its name in lists and in the audit log.")],
    scope: Annotated[Scope, typer.Option(help=_SCOPES)] = Scope.CLASSIFY,
    days: Days = None,
    as_json: AsJson = False,
) -> None:
    """Print a new token for a pipeline that speaks HTTP. It is shown once, and ends with your user.

    A pipeline that runs `owner` needs a state folder: use `owner invite` for it.
    """
    with Client() as client:
        issued = client.team.new_token(label, scope=scope, days=days)
    show(issued, as_json, issued.token)
    note(f"Token {issued.id} has the scope {issued.scope}, and {_ends(issued.expires_at)}.")


def _ends(expires_at: str | None) -> str:
    return f"ends at {expires_at}" if expires_at else "does not expire"
