from malkin_core.wire.accounts import Scope
from malkin_owner import Client


def classify_only(manager):
    """A user of the manager's account who may only classify. Its client has no connection open."""
    invitation = manager.team.invite("pipeline", scope=Scope.CLASSIFY).invitation
    home = manager.home.path.with_name(f"{manager.home.path.name}-pipeline")
    Client.join(invitation, home).close()
    return Client(home)
