"""The routes of disputed labels, rulings, and suggested or imported aliases."""

from malkin_server.actions import families, rulings
from malkin_server.api.routing import Route

ROUTES: dict[str, list[Route]] = {
    "quarantine": [
        Route("GET", "/disputes", rulings.own_disputes),
        Route("POST", "/disputes/decline", rulings.decline_names),
        Route("POST", "/admin/quarantine/{id}/reject", families.reject),
    ],
    "admin: rulings": [
        Route("GET", "/admin/conflicts", rulings.list_conflicts),
        Route("GET", "/admin/conflicts/{id}", rulings.get_conflict),
        Route("POST", "/admin/conflicts/{id}/settle", rulings.settle_conflict),
        Route("GET", "/admin/set-aside", rulings.list_set_aside),
        Route("POST", "/admin/clusters/{id}/name", rulings.name_cluster),
        Route("GET", "/admin/rulings", rulings.list_rulings),
        Route("POST", "/admin/rulings/{id}/undo", rulings.undo_ruling),
    ],
    "admin: families": [
        Route("GET", "/admin/families/suggestions", families.suggested_aliases),
        Route("POST", "/admin/families/accept", families.accept_alias),
        Route("POST", "/admin/families/import", families.import_aliases),
    ],
}
