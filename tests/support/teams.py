"""Colleagues and pipelines of an account."""

from malkin_owner import Client
from malkin_server.store import schema


def colleague(consortium, manager, name, folder=None, **terms):
    """Have the manager invite a user, and return the client with which that user has joined."""
    home = consortium.folder / f"{manager.credentials.name}-{folder or name}"
    invitation = manager.team.invite(name, **terms).invitation
    return consortium._stack.enter_context(Client.join(invitation, home))


def http_with(consortium, token):
    http = consortium.http()
    http.headers["Authorization"] = f"Bearer {token}"
    return http


def as_new(consortium, folder):
    """Reuse a server for another test, which is quicker than starting one: owners join afresh."""
    for account in consortium.admin.accounts():
        if account.name != "admin":
            consortium.admin.post("/admin/revocations", {"name": account.name})
    with consortium.database.write() as connection:
        connection.execute(schema.account_keys.delete())
    consortium.folder = folder
    return consortium
