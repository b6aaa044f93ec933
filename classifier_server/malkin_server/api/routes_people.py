"""More routes."""

from malkin_server.api.routing import Route

ROUTES: dict[str, list[Route]] = {}
