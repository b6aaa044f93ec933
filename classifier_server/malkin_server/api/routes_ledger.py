"""The shared ledger's routes."""

from malkin_server.actions import shared_ledger
from malkin_server.api.routing import Route

ROUTES: dict[str, list[Route]] = {
    "sync": [
        Route("GET", "/sync/entries", shared_ledger.list_entries),
        Route("POST", "/sync/entries", shared_ledger.add_entries),
        Route("POST", "/sync/reasons", shared_ledger.give_reasons),
        Route("POST", "/sync/damaged", shared_ledger.discard_entries),
    ]
}
