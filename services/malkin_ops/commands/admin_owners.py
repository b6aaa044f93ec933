"""Admin commands on owners, users, invitations, tokens and the audit log."""

import json
from collections import Counter
from functools import partial
from typing import Annotated

import typer

from malkin_core.cli.options import (
    InvitationId,
    TokenId,
    short_id,
    show_invitations,
    show_tokens,
    show_users,
)
from malkin_core.cli.terminal import AsJson, example, fields_of, note, say, show, show_records
from malkin_core.private_files import write_private
from malkin_core.wire.accounts import (
    AccountLimits,
    AuditEntry,
    Grant,
    InvitationRequest,
    OpenInvitation,
    Purpose,
    Revocation,
    Role,
    Token,
)
from malkin_core.wire.coding import MAX_BATCH
from malkin_core.wire.teams import AccountUser
from malkin_core.wire.training import Unsynced
from malkin_ops.commands.options import as_admin

app = typer.Typer()

Name = Annotated[str, typer.Argument(help="The owner's name.")]


@app.command(epilog=example("malkin admin invite acme", "malkin admin invite acme --add-machine"))
def invite(
    context: typer.Context,
    name: Name,
    role: Annotated[Role, typer.Option(help="An admin may use the whole API.")] = Role.OWNER,
    days: Annotated[
        float, typer.Option("--valid-days", "--days", help="How long the invitation can be used.")
    ] = 7,
    add_machine: Annotated[
        bool, typer.Option("--add-machine", help="Leave the existing user's tokens working.")
    ] = False,
    user: Annotated[
        str | None, typer.Option(help="The manager whom it makes, or lets back in.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Print a single-use invitation.

    An account's exact name lets its holder back in, as after a lost token. Using that invitation
    ends that user's earlier tokens, and leaves its colleagues' alone.
    """
    issued = as_admin(context).invite(InvitationRequest(name, role, days, add_machine, user))
    show(issued, as_json, issued.invitation)
    if issued.purpose is not Purpose.NEW_ACCOUNT:
        note(f"{name} already has an account. What this invitation does: {issued.effect}")
        note(f"If it was meant for a newcomer: malkin admin cancel-invitation {issued.id}")
    if issued.purpose is Purpose.REPLACE_TOKENS:
        note("To keep those tokens, invite with --add-machine instead.")


@app.command(epilog=example("malkin admin invitations"))
def invitations(context: typer.Context, as_json: AsJson = False) -> None:
    """List the invitations that can still be used."""
    show_invitations(as_admin(context).get("/admin/invitations", list[OpenInvitation]), as_json)


@app.command(epilog=example("malkin admin cancel-invitation 5f0c2a91d3b7e648"))
def cancel_invitation(context: typer.Context, id: InvitationId, as_json: AsJson = False) -> None:
    """End one invitation. An account of that name stays as it is."""
    ended = as_admin(context).call("DELETE", f"/admin/invitations/{id}", None, OpenInvitation)
    show({"cancelled": id}, as_json, f"Cancelled invitation {id} for {ended.name}.")


@app.command(epilog=example("malkin admin users"))
def users(context: typer.Context, as_json: AsJson = False) -> None:
    """List every account's users."""
    show_users(as_admin(context).get("/admin/users", list[AccountUser]), as_json)


@app.command(epilog=example("malkin admin remove-user 5f0c2a91d3b7e648"))
def remove_user(
    context: typer.Context,
    id: Annotated[str, typer.Argument(help="From `malkin admin users`.", callback=short_id)],
    as_json: AsJson = False,
) -> None:
    """Remove one user, with its tokens and open invitations. The account's others stay."""
    removed = as_admin(context).call("DELETE", f"/admin/users/{id}", None, AccountUser)
    show(removed, as_json, f"Removed {removed.name} from {removed.account}.")


@app.command(epilog=example("malkin admin tokens"))
def tokens(context: typer.Context, as_json: AsJson = False) -> None:
    """List every account's tokens and console sessions, without their secrets."""
    show_tokens(as_admin(context).get("/admin/tokens", list[Token]), as_json)


@app.command(epilog=example("malkin admin end-token 5f0c2a91d3b7e648"))
def end_token(context: typer.Context, id: TokenId, as_json: AsJson = False) -> None:
    """End one token and the console sessions that it began. The account's others stay."""
    ended = as_admin(context).call("DELETE", f"/admin/tokens/{id}", None, Token)
    show({"ended": id}, as_json, f"Ended token {id} of {ended.name}.")


@app.command(epilog=example("malkin admin owners"))
def owners(context: typer.Context, as_json: AsJson = False) -> None:
    """List the accounts, and how many samples each has yet to sync."""
    admin = as_admin(context)
    unsynced: Counter[str] = Counter()
    for found in admin.get("/admin/unsynced", list[Unsynced]):
        unsynced[found.owner] += found.samples
    records = [fields_of(one) | {"unsynced": unsynced[one.name]} for one in admin.accounts()]
    columns = "name", "role", "samples", "unsynced", "quota", "rate_limit", "revoked"
    show_records(records, as_json, "There are no accounts.", *columns)


@app.command(epilog=example("malkin admin revoke acme --withdraw"))
def revoke(
    context: typer.Context,
    name: Name,
    withdraw: Annotated[
        bool, typer.Option("--withdraw", help="Also erase its samples, and retrain without them.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """End an owner's users, tokens and invitations. A new invitation lets it back in."""
    as_admin(context).tell("POST", "/admin/revocations", Revocation(name, withdraw))
    samples = "are withdrawn" if withdraw else "still train"
    show(
        {"revoked": name, "withdrawn": withdraw}, as_json, f"Revoked {name}. Its samples {samples}."
    )


@app.command(epilog=example("malkin admin limit acme --quota 50000 --rate 6000"))
def limit(
    context: typer.Context,
    name: Name,
    quota: Annotated[int | None, typer.Option(help="The most samples it may store.")] = None,
    rate: Annotated[int | None, typer.Option(help="The most tensors it may send a minute.")] = None,
    as_json: AsJson = False,
) -> None:
    """Set an owner's quota or rate limit."""
    if quota is None and rate is None:
        raise typer.BadParameter("give --quota, --rate or both")
    as_admin(context).tell("PATCH", "/admin/owners", AccountLimits(name, quota, rate))
    show({"name": name, "quota": quota, "rate_limit": rate}, as_json, f"Set the limits of {name}.")


@app.command(epilog=example("malkin admin token", "malkin admin token --rotate"))
def token(
    context: typer.Context,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Replace it, ending its console sessions.")
    ] = False,
) -> None:
    """Print the admin token, for curl or the console."""
    admin = as_admin(context)
    if rotate:
        granted = admin.post("/account/token", None, Grant)
        write_private(admin.home.admin_token, granted.token.encode())
        as_admin(context).tell("GET", "/account")  # The new token's first use ends the old.
    say(admin.home.admin_token.read_text().strip())


@app.command(
    "log",
    epilog=example(
        "malkin admin log --limit 20", "malkin admin log --actor acme --since 2027-01-01"
    ),
)
def audit_log(
    context: typer.Context,
    limit: Annotated[int, typer.Option(min=1, max=MAX_BATCH, help="How many entries.")] = 50,
    before: Annotated[int | None, typer.Option(help="Only entries below this number.")] = None,
    actor: Annotated[str | None, typer.Option(help="Only this account's.")] = None,
    user: Annotated[str | None, typer.Option(help="Only this user's.")] = None,
    action: Annotated[str | None, typer.Option(help="Only this action, such as withdraw.")] = None,
    text: Annotated[str | None, typer.Option(help="Only with this in their details.")] = None,
    since: Annotated[str | None, typer.Option(help="From this date or time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(help="Before this date or time, in UTC.")] = None,
    as_json: AsJson = False,
) -> None:
    """Show the audit log, newest first."""
    filters = {"actor": actor, "user": user, "action": action, "text": text}
    span = {"since": since, "until": until, "before": before, "limit": limit}
    entries = as_admin(context).get("/admin/audit", list[AuditEntry], **filters, **span)
    columns = "number", "at", "actor", "user", "token", "action", "detail"
    as_text = partial(json.dumps, ensure_ascii=False)
    show_records(entries, as_json, "No entry was found.", *columns, detail=as_text)
