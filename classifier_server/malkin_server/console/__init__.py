"""The web console: pages that are rendered on the server, and call the same actions as the API."""

from fastapi import FastAPI

from malkin_server.console import (
    admin_pages,
    family_pages,
    note_pages,
    own_pages,
    ruling_pages,
    sessions,
    team_pages,
    training_pages,
)
from malkin_server.console.background import Background

ROUTERS = (
    sessions.router,
    own_pages.router,
    note_pages.router,
    team_pages.router,
    admin_pages.router,
    ruling_pages.router,
    family_pages.router,
    training_pages.router,
    sessions.fallback_router,
)


def install(app: FastAPI) -> None:
    app.state.console_background = Background()
    for router in ROUTERS:
        app.include_router(router)
