"""The routes of changed verdicts."""

from malkin_server.actions import changes
from malkin_server.api.routing import Route

ROUTES = {
    "changes": [
        Route("GET", "/changes", changes.list_changes),
        Route("GET", "/changes/recent", changes.recent_changes),
        Route("GET", "/changes/progress", changes.progress),
        Route("POST", "/changes/lookup", changes.look_up_changes),
        Route("POST", "/changes/names", changes.present_names),
    ]
}
