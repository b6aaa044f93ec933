"""The server judges stored samples again, in batches, whenever the model changes."""

import random
import re

import pytest
import sqlalchemy as sa

from malkin_core.kinds import Kind
from malkin_server.analysis import emerging, sweeping
from malkin_server.runtime.inference import Inference
from malkin_server.store import accounts, samples, verdicts
from malkin_server.store.schema import verdicts as table
from malkin_server.store.sweeps import Holding
from tests.support import hunting
from tests.support.hunting import NEW, Hunt

trained_twice, taught = hunting.trained_twice, hunting.taught


@pytest.fixture
def small_batches(monkeypatch):
    """Make four samples a large account."""
    monkeypatch.setattr(sweeping, "BATCH", 1)
    monkeypatch.setattr(sweeping, "MOST_AT_ONCE", 0)


def served(consortium):
    inference = Inference(consortium.database)
    inference.refresh()
    return inference.served


def holding(hunt):
    with hunt.consortium.database.read() as connection:
        return Holding(accounts.named(connection, hunt.hunter.credentials.name).id, Kind.X86)


def stored_names(hunt):
    query = sa.select(table.c.id, table.c.name).filter_by(account_id=holding(hunt).account_id)
    with hunt.consortium.database.read() as connection:
        return dict(connection.execute(query).all())


def sweep_all(consortium):
    sweeper = sweeping.Sweeper(consortium.database)
    while sweeper.work():
        pass


def test_a_large_account_hears_how_far_the_server_has_got(taught, small_batches):

    early = taught.consortium.owner_command(taught.hunter, "changes", "--peek")
    sweep_all(taught.consortium)
    late = taught.hunter.changes()

    assert "has judged 1 of your 4 samples" in early.stderr
    assert "No verdict has changed" not in early.stderr
    assert (late.counts, late.waiting) == ({("unknown", NEW): 3}, 0)


def test_every_sample_has_its_turn_though_the_model_changes_after_each_batch(
    taught, small_batches, monkeypatch
):
    hunt, consortium, seen, record = taught, taught.consortium, set(), verdicts.record
    versions, own = [hunt.first_model, hunt.second_model], holding(hunt)
    models = []
    for version in versions:
        hunt.serve(version)
        models.append(served(consortium)[Kind.X86])

    def spy(connection, account_id, judged, renamed):
        seen.update(row.number for row, _ in judged)
        record(connection, account_id, judged, renamed)

    monkeypatch.setattr(verdicts, "record", spy)
    for turn in range(4):
        hunt.serve(versions[turn % 2])
        sweeping.step(consortium.database, models[turn % 2], own)
    assert len(seen) == 4

    # In any order of models, batches and readers, a reader that adds up its news has the truth.
    choose, known = random.Random(0), stored_names(hunt) | dict.fromkeys(hunt.ids, "unknown")
    for _ in range(12):
        hunt.serve(choose.choice(versions))
        for _ in range(choose.randrange(4)):
            sweeping.step(consortium.database, choose.choice(models), own)
        for change in (found := hunt.hunter.changes()):
            assert (change.previous or "unknown") == known[change.id]
            known[change.id] = change.verdict.family or "unknown"
        if not found.waiting or choose.random() < 0.3:
            sweep_all(consortium)
            known |= {c.id: c.verdict.family or "unknown" for c in hunt.hunter.changes()}
            live = hunt.hunter.connection.get("/verdicts")
            assert known == {one["id"]: one["verdict"]["family"] or "unknown" for one in live}
            assert stored_names(hunt) == known


def test_a_sample_withdrawn_while_it_is_judged_leaves_no_verdict(taught, monkeypatch):
    hunt, consortium, names = taught, taught.consortium, sweeping._names

    def withdraw_meanwhile(*arguments):
        hunt.hunter.connection.tell("POST", "/withdrawals", {"ids": hunt.ids[:1]})
        return names(*arguments)

    monkeypatch.setattr(sweeping, "_names", withdraw_meanwhile)
    sweeping.step(consortium.database, served(consortium)[Kind.X86], holding(hunt))

    assert [stored_names(hunt).get(id_) for id_ in hunt.ids] == [None, NEW, NEW]


def test_changes_come_in_pages_and_hold_what_verdicts_do(consortium):
    hunt = Hunt(consortium)
    hunt.teach()
    get = hunt.hunter.connection.get

    first = get("/changes", limit=2)
    second = get("/changes", limit=2, after=first["position"])

    live = {one["id"]: one["verdict"] for one in get("/verdicts") if one["id"] in hunt.ids}
    assert {c["id"]: c["verdict"] for c in first["changes"] + second["changes"]} == live
    assert (first["more"], second["more"], second["restarted"]) == (True, False, False)
    others = hunt.teacher.connection
    assert others.get("/changes", after=first["position"])["restarted"], "not the teacher's"
    assert others.post("/changes/lookup", {"ids": hunt.ids}) == []


def test_neither_a_batch_nor_a_withdrawal_makes_sqlite_read_the_whole_account(taught):
    consortium, own, plans = taught.consortium, holding(taught), []

    def explain(_connection, cursor, statement, parameters, _context, is_many):
        if "FROM samples" in statement and not is_many:
            rows = cursor.connection.execute(f"EXPLAIN QUERY PLAN {statement}", parameters)
            plans.append(" ".join(row[3] for row in rows))

    model = served(consortium)[Kind.X86]
    sa.event.listen(consortium.database.engine, "before_cursor_execute", explain)
    try:
        sweeping.step(consortium.database, model, own)
        assert all("ix_samples_sweep" in plan for plan in plans[:2]), plans
        plans.clear()
        with consortium.database.write() as connection:
            ids = [*taught.ids, *(f"{n:032x}" for n in range(50))]
            samples.withdraw(
                connection, "test", accounts.named(connection, taught.hunter.credentials.name), ids
            )
    finally:
        sa.event.remove(consortium.database.engine, "before_cursor_execute", explain)
    assert [
        plan
        for plan in plans
        if re.search(r"samples\S* USING [^(]*\((account_id|kind)=\?( AND kind=\?)?\)", plan)
    ] == []


def test_clusters_pass_over_the_samples_that_the_served_model_names(taught):
    consortium = taught.consortium

    def judged():
        found = emerging.survey(consortium.database, served(consortium), account_id, 2)
        return found.judged, found.left_out

    account_id = holding(taught).account_id
    sweep_all(consortium)
    assert judged() == (0, 0)
    taught.serve(taught.first_model)
    assert judged() == (4, 0), "the stored verdicts are another model's"
    sweep_all(consortium)
    assert judged() == (3, 0)
