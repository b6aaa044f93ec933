"""Conflicts, disputed samples and rulings, as the console lists them."""

import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_core.wire.rulings import Conflict, Dispute, DisputeState, Ruling, RulingAction, SetAside
from malkin_server.listing import Page, Wanted
from malkin_server.store import disputes, kinds, lists, ruled
from malkin_server.store.database import read_row
from malkin_server.store.schema import accounts, conflicts, rulings, samples, set_aside

_IN_FORCE = rulings.c.undone_at.is_(None)


def open_conflicts(connection: sa.Connection, wanted: Wanted) -> Page[Conflict]:
    page = lists.computed_page(
        connection,
        wanted,
        disputes.select_conflicts(wanted.get("search")),
        filters={"kind": lists.one_of(conflicts.c.kind, list(Kind))},
        sorts={
            "-samples": (disputes.SIZE, conflicts.c.id),
            "-found": (disputes.FOUND_AT, conflicts.c.id),
            "family": (disputes.FAMILY, conflicts.c.id),
        },
    )
    return page.with_rows(disputes.describe_conflicts(connection, [row.id for row in page.rows]))


def samples_set_aside(connection: sa.Connection, wanted: Wanted) -> Page[SetAside]:
    page = lists.computed_page(
        connection,
        wanted,
        disputes.select_set_aside(wanted.get("search")),
        filters={"kind": lists.one_of(set_aside.c.kind, list(Kind))},
        sorts={
            "-found": (set_aside.c.found_at, set_aside.c.sample),
            "owner": (accounts.c.key, set_aside.c.sample),
            "label": (samples.c.family_key, set_aside.c.sample),
        },
    )
    return page.with_rows(read_row(row, SetAside) for row in page.rows)


def of_owner(connection: sa.Connection, account_id: int, wanted: Wanted) -> Page[Dispute]:
    """Search the owner's labels and the admin's, or for the start of an id."""
    rows = disputes.select_disputed(account_id)
    if text := wanted.search:
        labels = samples.c.family_key, ruled.LABEL_KEY
        found = [label.contains(text, autoescape=True) for label in labels]
        rows = rows.where(sa.or_(samples.c.id.startswith(text, autoescape=True), *found))
    page = lists.computed_page(
        connection,
        wanted,
        rows,
        filters={"state": lists.one_of(disputes.STATE, list(DisputeState))},
        sorts={
            "state": (disputes.STATE, samples.c.id),
            "your label": (samples.c.family_key, samples.c.id),
        },
    )
    return page.with_rows(disputes.describe_disputed(connection, account_id, page.rows))


def past_rulings(connection: sa.Connection, wanted: Wanted) -> Page[Ruling]:
    text, columns = wanted.get("search").strip(), rulings.c["id", "subject", "summary", "actor"]
    found = sa.or_(*(one.icontains(text, autoescape=True) for one in columns))
    page = lists.page_of(
        connection,
        wanted,
        rulings.select().where(lists.unindexed(kinds.is_known(rulings.c.kind))),
        search=found if text else None,
        filters={
            "action": lists.one_of(rulings.c.action, lists.distinct(connection, rulings.c.action)),
            "state": {"in force": _IN_FORCE, "undone": ~_IN_FORCE},
        },
        sorts={"-when": (rulings.c.at, rulings.c.id)},
    )
    return page.with_rows(read_row(row, Ruling) for row in page.rows)


def cluster_names(connection: sa.Connection) -> dict[str, str]:
    named = sa.select(rulings.c.subject, rulings.c.family).order_by(rulings.c.at)
    named = named.where(rulings.c.action == RulingAction.NAME_CLUSTER, _IN_FORCE)
    return {row.subject: row.family for row in connection.execute(named)}


def counts(connection: sa.Connection) -> tuple[int, int]:
    """Count the open conflicts, and the samples that are set aside."""
    open_ones, kept_out = disputes.select_conflicts(), disputes.select_set_aside()
    return lists.count(connection, open_ones), lists.count(connection, kept_out)


def count_of_owner(connection: sa.Connection, account_id: int) -> int:
    return lists.count(connection, disputes.select_disputed(account_id))
