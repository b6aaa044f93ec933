"""More routes."""

from malkin_server.actions import teams
from malkin_server.api.routing import Route

ROUTES: dict[str, list[Route]] = {
    "account": [
        Route("POST", "/account/tokens", teams.make_token, 201),
        Route("GET", "/account/users", teams.own_users),
        Route("PATCH", "/account/users/{id}", teams.change_user),
        Route("DELETE", "/account/users/{id}", teams.remove_own_user),
        Route("POST", "/account/invitations", teams.invite_user, 201),
        Route("GET", "/account/invitations", teams.own_invitations),
        Route("DELETE", "/account/invitations/{id}", teams.cancel_own_invitation),
    ],
    "admin: owners": [
        Route("GET", "/admin/users", teams.list_users),
        Route("DELETE", "/admin/users/{id}", teams.remove_user),
    ],
}
