"""Colleagues and pipelines of an account."""

from malkin_owner import Client


def colleague(consortium, manager, name, folder=None, **terms):
    """Have the manager invite a user, and return the client with which that user has joined."""
    home = consortium.folder / f"{manager.credentials.name}-{folder or name}"
    invitation = manager.invite(name, **terms).invitation
    return consortium._stack.enter_context(Client.join(invitation, home))


def http_with(consortium, token):
    http = consortium.http()
    http.headers["Authorization"] = f"Bearer {token}"
    return http
