"""Time every page of the console on a large store. All is synthetic.

The store is filled by copying rows, and only a few thousand samples have tensors. The figure is
the median CPU time of the server and its database together, which a busy machine hardly changes.
"""

import argparse
import os
import re
import secrets
import time
from collections.abc import Callable
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median
from urllib.parse import urlencode

import httpx
import sqlalchemy as sa

from benchmarks import rig
from malkin_core.kinds import Kind
from malkin_owner import Client
from malkin_server.store import accounts, schema, uploads
from malkin_server.store.verdicts import Change
from tests.console.visiting import Visitor, next_page
from tests.support.consortium import Consortium, threaded_consortium

_SCATTER = 2_654_435_761  # Spreads the ids of consecutive rows, as real ones are spread.
_OLDEST_ID = f"{_SCATTER:08x}{1:024x}"
_SAMPLE_QUERIES = (
    {},
    {"sort": "uploaded"},
    {"sort": "family"},
    {"sort": "-family"},
    {"search": _OLDEST_ID},
    {"search": "abcd"},
    {"search": "synthetic"},
    {"search": "synthetic.1"},
    {"search": "synthetic.2999"},
    {"search": "synthetic.2", "sort": "family", "sharing": "green"},
    {"search": "absent"},
    {"kind": "x86", "sharing": "amber"},
    {"kind": "x86", "sharing": "red"},
    {"kind": "dalvik"},
    {"sharing": "green"},
    {"sharing": "green", "sort": "-family"},
    {"label": "unlabelled"},
    {"label": "labelled", "sharing": "red", "sort": "family"},
    {"verdict": "unknown"},
    {"verdict": "any family"},
    {"verdict": "Retired"},
    {"verdict": "Synthetic.2", "sort": "family"},
    {"verdict": "Synthetic.2999"},
    {"verdict": "Synthetic.2999", "sharing": "amber", "sort": "family"},
    {"verdict": "unknown", "sharing": "green"},
    {"verdict": "unknown", "search": "synthetic.29"},
)
_CHANGE_QUERIES = (
    {},
    {"sort": "changed"},
    {"search": _OLDEST_ID},
    {"search": "absent"},
    {"search": "2999"},
    {"search": "synthetic"},
    {"search": "synthetic.29"},
    {"search": "retired"},
    {"search": "former"},
    {"search": "synthetic.1"},
    {"search": "synthetic.3"},
    {"change": "newly named"},
    {"change": "another family"},
    {"change": "now unknown"},
    {"change": "now unknown", "search": "retired"},
    {"change": "newly named", "search": "synthetic.29"},
    {"change": "newly named", "search": "former"},
    {"change": "now unknown", "search": "synthetic.1"},
    {"change": "another family", "search": "unknown"},
    {"change": "another family", "search": "synthetic"},
)
_OWNER_PAGES = (
    *(f"/samples?{urlencode(query)}" for query in _SAMPLE_QUERIES),
    *("/", "/quarantine", "/tokens", "/portable", "/withdrawals", "/withdrawals?sort=withdrawn"),
    *("/withdrawals?state=under+way", "/withdrawals?kind=dalvik", "/withdrawals?search=abcd"),
    *(f"/changes?{urlencode(query)}" for query in _CHANGE_QUERIES),
    *("/disputes", "/disputes?state=named&sort=your+label", "/disputes?search=absent"),
    *("/notes", "/notes?search=absent", "/notes?state=waiting&sort=asker", f"/notes/{1:016x}"),
    *("/notes/sent", "/notes/sent?answers=new", "/notes/sent?search=absent", "/sharing", "/users"),
)
_ADMIN_PAGES = (
    *("/", "/families", "/families?search=29&sort=family", "/map", "/labels", "/quarantine"),
    *("/training", "/training?search=absent", "/models", "/models/1", "/owners", "/tokens"),
    *("/conflicts", "/conflicts?search=29&sort=family", f"/conflicts/{1:016x}", "/clusters"),
    "/clusters?search=other&sort=nearest+family",
    *("/set-aside", "/set-aside?search=29&sort=label", "/rulings", "/rulings?search=absent"),
    *("/users", "/audit?from=2023-11-16&to=2023-11-17", "/audit?to=2023-11-20&action=join"),
    *(
        "/audit",
        "/audit?search=absent",
        "/audit?action=join",
        "/audit?search=x86&who=acme",
        "/audit?who=admin&action=upload",
        "/audit?search=absent&action=upload",
    ),
)


def fill(ours: Consortium, samples: int, families: int) -> None:
    """Store the samples, as many audit entries, a fifth as many withdrawals, and 200 jobs."""
    rig.join(ours, "acme")
    rig.join(ours, "other")
    rig.fill(ours, "acme", 20 * rig.FAMILIES)
    ours.retrain()
    rig.store(ours, "acme", range(families))
    with ours.database.write() as connection:
        owner = connection.scalar(sa.select(schema.accounts.c.id).filter_by(name="acme"))
        _add_rows(connection, owner, samples, families)
        _add_verdicts(connection, owner)
        _add_disputes(connection)
        _add_notes(connection, owner, families)
        _widen_reports(connection, families)
        count = sa.select(sa.func.count()).select_from(schema.samples).scalar_subquery()
        connection.execute(schema.accounts.update().filter_by(id=owner).values(samples=count))
        _add_clusters(connection)
    if not ours.database.is_sqlite:
        with ours.database.engine.connect() as connection:  # As autovacuum would.
            connection.execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql("VACUUM ANALYZE")


def _add_rows(connection: sa.Connection, owner: int, samples: int, families: int) -> None:
    """The oldest 2% are green, so that a list of the newest green ones has far to look."""
    is_sqlite = connection.dialect.name == "sqlite"
    start = f"n * {_SCATTER} % {2**32}"
    hex_id = (
        f"printf('%08x%024x', {start}, n)"
        if is_sqlite
        else f"lpad(to_hex({start}), 8, '0') || lpad(to_hex(n), 24, '0')"
    )
    family = f"CASE WHEN n % 2 = 0 THEN n % 9 ELSE n / 2 % {families} END"
    for count, table, values in (
        (
            samples,
            "samples (account_id, id, kind, family, family_key, tlp, first_revision, revision, "
            "created_at)",
            f"{owner}, {hex_id}, 'x86', 'Synthetic.' || ({family}), 'synthetic.' || ({family}), "
            f"CASE WHEN n < {samples // 50} THEN 'green' ELSE 'amber' END, 1, 1, 1.7e9 + n / 500",
        ),
        (
            samples // 5,
            "withdrawals (account_id, id, kind, sample, may_have_trained, first_revision, "
            "revision, withdrawn_at, completed_at)",
            f"{owner}, {hex_id}, 'x86', -n, true, 1, 1, 1.7e9 + n / 500, 1.7e9 + n",
        ),
        (
            samples,
            "audit_log (at, actor, action, detail)",
            """1.7e9 + n, 'acme', 'upload', '{"stored": 1, "updated": 0}'""",
        ),
    ):
        numbers = f"numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"
        statement = f"WITH RECURSIVE {numbers} INSERT INTO {table} SELECT {values} FROM numbers"
        connection.execute(sa.text(statement))


def _add_verdicts(connection: sa.Connection, owner: int) -> None:
    """All verdicts have changed: a third to unknown, and the rest from it. None awaits a sweep."""
    connection.execute(schema.verdicts.delete())
    connection.execute(
        sa.text(f"""
            INSERT INTO verdicts (sample, account_id, id, name, is_current, previous, changed_at,
                position, change)
            SELECT number, account_id, id, CASE WHEN number % 3 = 0 THEN 'unknown' ELSE family END,
                true, CASE WHEN number % 3 = 0 THEN family ELSE 'unknown' END, 1.8e9, number,
                CASE WHEN number % 3 = 0 THEN {Change.NOW_UNKNOWN} ELSE {Change.NEWLY_NAMED} END
            FROM samples""")
    )
    # The worst case for a filter or a search: common verdicts that only the oldest samples have.
    oldest = schema.verdicts.update().where(schema.verdicts.c.sample <= 20_000)
    connection.execute(oldest.values(name="Retired", change=Change.ANOTHER_FAMILY))
    old = schema.verdicts.update().where(schema.verdicts.c.sample <= 300_000)
    connection.execute(old.values(previous=schema.verdicts.c.previous + ".former"))
    state = connection.execute(schema.kinds.select().filter_by(kind="x86")).one()._asdict()
    done = {
        name: state[name] for name in ("kind", "model_version", "registry_revision", "revision")
    }
    connection.execute(schema.sweeps.delete())
    connection.execute(schema.sweeps.insert().values(account_id=owner, spans=[], waiting=0, **done))


def _add_clusters(connection: sa.Connection) -> None:
    """Add all the unknown samples that a survey takes: a family of 1,000, and 200 of twenty."""
    families = [rig.FAMILIES + max(0, n // 20 - 49) for n in range(5000)]
    batch = [uploads.Upload(one, Kind.X86, secrets.token_hex(16)) for one in rig.tensors(families)]
    uploads.store(connection, accounts.named(connection, "other"), batch)


def _add_disputes(connection: sa.Connection) -> None:
    """Add 1,000 conflicts of three samples, 2,000 set aside, 50 quarantines and 500 rulings."""
    first = sa.select(*schema.samples.c["number", "family_key"]).order_by("number")
    rows = iter(connection.execute(first.limit(20_000)).all())
    found = {"kind": "x86", "found_at": 1.8e9}
    held = {"cause": "harm", "reason": "they would harm the model", "released": False}
    held |= {"seen_revision": 1, "checked_at": 1.8e9}
    ruling = {"kind": "x86", "action": "settle-conflict", "subject": "0", "revision": 1}
    ruling |= {"summary": "Settle a conflict as Synthetic.1: 2 samples.", "actor": "admin", "at": 1}
    ruled = {"kind": "x86", "family": "Synthetic.1", "family_key": "synthetic.1", "since": 10**9}
    connection.execute(schema.rulings.insert(), [ruling | {"id": f"{n:016x}"} for n in range(500)])
    for table, count, values in (
        (schema.conflicts, 3000, lambda n, _: found | {"id": f"{n // 3:016x}"}),
        (schema.set_aside, 2000, lambda n, _: found),
        (schema.holds, 10_000, lambda n, key: held | {"id": f"{n % 50:016x}", "family_key": key}),
        (
            schema.ruled_labels,
            1000,
            lambda n, _: ruled | {"ruling_id": f"{n // 2:016x}", "is_latest": True},
        ),
    ):
        some = enumerate(islice(rows, count))
        records = [values(n, key) | {"sample": number} for n, (number, key) in some]
        connection.execute(table.insert(), records)


def _add_notes(connection: sa.Connection, owner: int, families: int) -> None:
    """The owner has received 1,000 open notes. It has left 200, and half have an answer."""
    other = connection.scalar(sa.select(schema.accounts.c.id).filter_by(name="other"))
    now = time.time()
    notes = [
        {"id": f"{n:016x}", "asker_id": other if n < 1000 else owner, "user": "analyst"}
        | {"family": f"Synthetic.{n % families}", "family_key": f"synthetic.{n % families}"}
        | {"text": "We see this too. Please get in touch.", "asked_at": now - n}
        for n in range(1200)
    ]
    connection.execute(schema.notes.insert(), notes)
    reply = {"holder_id": other, "user": "analyst", "text": "Gladly.", "is_new": True}
    replies = [reply | {"note_id": note["id"], "id": note["id"]} for note in notes[1100:]]
    connection.execute(schema.note_replies.insert().values(replied_at=now), replies)


def _widen_reports(connection: sa.Connection, families: int) -> None:
    """Give the model's report a line for each family, and copy the model and its job."""
    model = connection.execute(schema.models.select()).one()._asdict()
    names = [f"Synthetic.{family}" for family in range(families)]
    scores = dict.fromkeys(names, next(iter(model["report"]["families"].values())))
    wide = {"families": names, "report": model["report"] | {"families": scores}}
    connection.execute(schema.models.update().values(wide))
    copies = [model | wide | {"version": version} for version in range(2, 21)]
    connection.execute(schema.models.insert(), copies)
    job = connection.execute(schema.jobs.select()).one()._asdict()
    job["report"]["x86"]["families"] = scores
    connection.execute(schema.jobs.insert(), [job | {"id": f"{n:016x}"} for n in range(200)])


def _cpu_seconds(ours: Consortium) -> float:
    """Of this process, and of its connections to a PostgreSQL on this machine."""
    if ours.database.is_sqlite:
        return time.process_time()
    database = str(ours.database.url.database).encode()
    nanoseconds = 0
    for process in Path("/proc").glob("[0-9]*"):
        try:
            title = (process / "cmdline").read_bytes()
            if title.startswith(b"postgres: ") and database in title:
                nanoseconds += int((process / "schedstat").read_text().split()[0])
        except OSError:  # It has ended.
            continue
    return time.process_time() + nanoseconds / 1e9


def _median_ms(ours: Consortium, request: Callable[[], httpx.Response], repeats: int) -> str:
    seconds = []
    for _ in range(repeats):
        before = _cpu_seconds(ours)
        request().raise_for_status()
        seconds.append(_cpu_seconds(ours) - before)
    return f"{1e3 * median(seconds):4.0f} ms"


def _requests(visitor: Visitor, path: str) -> dict[str, Callable[[], httpx.Response]]:
    """Wait for a page's background work. Return it and what it leads to, each with a caption."""
    text = visitor.page(path, live=True)
    requests: dict[str, Callable[[], httpx.Response]] = {"": partial(visitor.get, path)}
    if query := next_page(text):
        requests[", next page "] = partial(visitor.get, path.partition("?")[0] + query)
    if naming := re.search(r"/clusters/\w+/name", text):
        requests[", preview of naming "] = partial(visitor.post, naming[0], family="Synthetic.New")
    return requests


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1_000_000)
    parser.add_argument("--families", type=int, default=rig.MOST_SMALL_FAMILIES)
    parser.add_argument("--database", help="an empty PostgreSQL database on this machine")
    parser.add_argument("--keep", type=Path, help="a folder that keeps the filled server")
    parser.add_argument("--only", default="", help="time the paths that begin so")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    os.environ["PGOPTIONS"] = "-c max_parallel_workers_per_gather=0"  # Their time would be missed.
    with rig.workspace(options.keep) as folder:
        is_filled = (folder / "server").exists()
        with threaded_consortium(folder, options.database) as ours:
            if not is_filled:
                fill(ours, options.samples, options.families)
            with Client(folder / "acme") as owner:
                visits = ("owner", owner, _OWNER_PAGES), ("admin", "admin", _ADMIN_PAGES)
                for role, who, paths in visits:
                    visitor = Visitor(ours, who)
                    for path in (path for path in paths if path.startswith(options.only)):
                        shown = "".join(
                            caption + _median_ms(ours, request, options.repeats)
                            for caption, request in _requests(visitor, path).items()
                        )
                        print(f"{role} {path:<62}{shown}", flush=True)
                if "/notes".startswith(options.only):
                    notes = partial(ours.http(owner).get, "/notes/received")
                    shown = _median_ms(ours, notes, options.repeats)
                    print(f"{'owner, API /notes/received':<68}{shown}")


if __name__ == "__main__":
    main()
