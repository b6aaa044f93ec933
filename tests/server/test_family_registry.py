"""Changes to the family registry: their previews, their undoing, and which names members read."""

import os
import pty
from contextlib import closing, suppress

import numpy as np
import pytest
import sqlalchemy as sa
from hypothesis import given, settings
from hypothesis import strategies as st

from malkin_core.codecs.codec import starter_codec
from malkin_core.codecs.tensor import Tensor
from malkin_core.errors import ConflictError, InputError, MalkinError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_core.wire.accounts import Role
from malkin_server.runtime.opening import open_database
from malkin_server.store import accounts, families, family_changes, schema, uploads
from malkin_server.store.family_changes import Planner, carry_out, plan_undo
from tests.support.consortium import json_lines, threaded_consortium
from tests.support.old_store import first_release_store

SIZES = {"Zeus": 4, "Zbot": 2, "Gatak": 3}
APART = {name: (size, []) for name, size in SIZES.items()}
HASH = "9f86d081884c7d659a2feaa0c55ad015"


def store(connection, sizes, seed=0):
    codec, random = starter_codec(Kind.X86), np.random.default_rng(seed)
    batch = [
        uploads.Upload(
            Tensor.quantise(codec.id, random.normal(size=codec.shape)), Kind.X86, family=name
        )
        for name, size in sizes.items()
        for _ in range(size)
    ]
    uploads.store(connection, accounts.open_account(connection, "holder", Role.OWNER), batch)


class Registry:
    def __init__(self, consortium):
        self.consortium = consortium
        self.upload(SIZES)

    def upload(self, sizes, seed=0):
        with self.consortium.database.write() as connection:
            store(connection, sizes, seed)

    def move(self, operation, source, target, **options):
        return self.post(operation, source=source, target=target, **options)

    def post(self, operation, **request):
        return self.consortium.admin.post(f"/admin/families/{operation}", request)

    def families(self):
        return listed(self.consortium)


def listed(consortium):
    found = consortium.admin.get("/admin/families")
    return {family["name"]: (family["samples"], family["aliases"]) for family in found}


def registered(consortium):
    with consortium.database.read() as connection:
        return set(families.registry(connection, Kind.X86))


@pytest.fixture
def registry(sqlite_consortium):
    return Registry(sqlite_consortium)


def test_merging_an_alias_moves_it_alone_and_each_step_is_undone(consortium):
    registry = Registry(consortium)
    registry.move("merge", "zbot", "zeus")
    registry.move("merge", "Zbot", "Gatak")
    assert registry.families() == {"Zeus": (4, []), "Gatak": (5, ["Zbot"])}
    with pytest.raises(ConflictError, match="since change 2 has moved the same families"):
        registry.post("undo", number=1)
    registry.post("undo", number=2)
    assert registry.families() == {"Zeus": (6, ["Zbot"]), "Gatak": (3, [])}
    registry.post("undo", number=1)
    assert registry.families() == APART
    with pytest.raises(ConflictError, match="already been undone"):
        registry.post("undo", number=1)


def test_a_dry_run_says_what_the_real_run_moves(registry):
    registry.move("merge", "Zbot", "Zeus")
    before = registry.families()
    preview = registry.move("merge", "Zeus", "Gatak", dry_run=True)
    assert preview["summary"] == "Merge Zeus into Gatak: 2 names and 6 samples."
    assert preview["moves"] == [
        {"name": name, "samples": SIZES[name], "source": "Zeus", "target": "Gatak", "kind": "x86"}
        for name in ("Zbot", "Zeus")
    ]
    assert registry.families() == before
    assert registry.move("merge", "Zeus", "Gatak") == preview | {"number": 2, "done": True}


def test_a_preview_that_is_out_of_date_is_refused(registry):
    preview = registry.move("merge", "Zeus", "Gatak", dry_run=True)
    registry.move("merge", "Zbot", "Zeus")
    with pytest.raises(ConflictError, match="since the preview"):
        registry.move("merge", "Zeus", "Gatak", revision=preview["revision"])


@pytest.mark.parametrize(
    ("operation", "target"), [("merge", "zeus"), ("alias", "Zeus"), ("rename", "Citadel")]
)
def test_a_repeated_request_moves_nothing_more(registry, operation, target):
    answers = [registry.move(operation, "Zbot", target, revision=0) for _ in range(2)]
    assert [answer["done"] for answer in answers] == [True, False]


def test_a_misspelt_name_is_refused_or_pointed_out(registry):
    for operation in ("merge", "rename", "alias"):
        with pytest.raises(NotFoundError, match="did you mean 'Gatak'"):
            registry.move(operation, "Gatack", "Zeus")
    with pytest.raises(NotFoundError, match="did you mean 'Zeus'"):
        registry.move("alias", "Zbot", "Zues")
    preview = registry.move("merge", "Zbot", "Zues", dry_run=True)
    assert "the new name Zues (similar to 'Zeus')" in preview["summary"]
    assert registry.families() == APART


def test_a_name_that_means_none_is_refused(registry):
    for name in ("unknown", "N/A", " ", HASH):
        for operation in ("merge", "rename"):
            with pytest.raises(InputError, match=r"no family|hash"):
                registry.move(operation, "Zeus", name)
        with pytest.raises(InputError, match=r"no family|hash"):
            registry.move("alias", name, "Zeus", new=True)


def test_renaming_and_aliasing_never_merge_more_than_they_say(registry):
    with pytest.raises(ConflictError, match="already in use"):
        registry.move("rename", "Zeus", "gatak")
    registry.move("merge", "Zbot", "Zeus")
    with pytest.raises(ConflictError, match="aliases of its own"):
        registry.move("alias", "Zeus", "Gatak")
    with pytest.raises(ConflictError, match="is an alias of 'Zeus'"):
        registry.move("rename", "Zbot", "Citadel")


def test_a_split_keeps_the_spelling_of_the_samples(registry):
    registry.move("merge", "ZBOT", "Zeus")
    registry.post("split", alias="zbot")
    assert registry.families() == APART


def test_samples_that_came_under_an_undone_alias_become_a_family(registry):
    registry.move("alias", "Citadel", "Zeus", new=True)
    registry.upload({"citadel": 1}, seed=1)
    assert registry.families()["Zeus"] == (5, ["Citadel"])
    assert registry.post("undo", number=1)["moves"][0]["samples"] == 1
    assert registry.families() == APART | {"Citadel": (1, [])}


NAMES = st.sampled_from([*SIZES, "ZEUS", "zbot", "Vundo", "New", "NEW", "Newer"])
OPERATIONS = st.one_of(
    st.tuples(st.sampled_from(["merge", "alias"]), NAMES, NAMES, st.just(True)),
    st.tuples(st.just("rename"), NAMES, NAMES),
    st.tuples(st.just("split"), NAMES),
)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('registry') / 'malkin.db'}"
    with closing(open_database(url)) as opened:
        with opened.write() as connection:
            store(connection, SIZES | {"Vundo": 1})
        yield opened


@settings(max_examples=100)
@given(st.lists(OPERATIONS, min_size=4, max_size=12), st.randoms(use_true_random=False))
def test_any_changes_move_what_they_say_and_are_undone_exactly(database, operations, random):
    def rows():
        return families.entries(connection, Kind.X86)

    def labels():
        keys = families.sizes(connection, Kind.X86)
        return {key: entry.family for key, entry in rows().items() if key in keys}

    with database.read() as connection:  # Never committed, so each example starts afresh.
        start, numbers = rows(), []
        for name, *arguments in operations:
            before, families_before = rows(), labels()
            try:
                plan = getattr(Planner(connection, Kind.X86), name)(*arguments)
            except MalkinError:
                continue
            if not (first := carry_out(connection, "admin", plan)).done:
                continue
            said = {name_key(move.name): move.target for move in plan.moves if move.samples}
            assert labels() == families_before | said
            after = rows()
            carry_out(connection, "admin", plan_undo(connection, None))
            assert rows() == before, first.summary
            numbers.append(carry_out(connection, "admin", plan).number)
            assert rows() == after

        # In whatever order undoing is allowed, it leads back to the start.
        while numbers:
            with suppress(ConflictError):
                number = random.choice(numbers)
                carry_out(connection, "admin", plan_undo(connection, number))
                numbers.remove(number)
            if numbers and random.random() < 0.3:
                carry_out(connection, "admin", plan_undo(connection, numbers.pop()))
        assert rows() == start
        assert all(change.undone_at for change in family_changes.history(connection, 100))


def test_the_commands_preview_ask_and_undo(registry):
    family = lambda *words, **options: registry.consortium.admin_command(  # noqa: E731
        "family", *words, **options
    )
    assert "Zbot  2        Zbot         Zeus" in family("merge", "zbot", "zeus", "--dry-run").stdout
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"n\n")
    declined = family("rename", "Zbot", "Citadel", input=None, stdin=terminal)
    os.close(keyboard), os.close(terminal)
    assert ("Go ahead?" in declined.stderr, registry.families()) == (True, APART)

    assert "family undo 1" in family("alias", "Citadel", "Zeus", "--new").stdout
    assert "Done. Undo change 1" in family("undo").stdout
    [change] = json_lines(family("history", "--json"))
    assert (bool(change["undone_at"]), registry.families()) == (True, APART)


@pytest.mark.parametrize("mend", ["relabel", "red", "withdraw"])
def test_a_name_that_no_trainable_sample_bears_is_gone_from_every_version(consortium, mend):
    owner, other = consortium.join("acme"), consortium.http(consortium.join("other"))
    owner.upload(consortium.listings([0]), family="Zeus")
    owner.upload(paths := consortium.listings([2]), family="Victim Bank")
    consortium.retrain()
    assert "Victim Bank" in other.get("/models").text

    if mend == "relabel":
        owner.relabel(paths, "Gatak")
        consortium.retrain()
    else:
        owner.set_tlp(paths, "red") if mend == "red" else owner.withdraw(paths)

    assert other.get("/models").json()[-1]["families"] == ["Zeus"]
    assert "victim bank" not in registered(consortium)


def test_the_list_of_models_has_present_names_and_the_reports_figures(consortium):
    consortium.join("acme").upload(consortium.listings([0, 2, 4]), family_from_dir=True)
    report = consortium.retrain()["report"]["x86"]
    first, second, third = sorted(listed(consortium))
    consortium.admin.post("/admin/families/merge", {"source": first, "target": second})
    [model] = consortium.admin.get("/models")
    assert sorted(model["families"]) == [second, third]
    assert (model["accuracy"], model["macro_f1"]) == (report["accuracy"], report["macro_f1"])


def test_a_hash_that_an_old_model_learned_is_in_no_answer(sqlite_consortium):
    consortium, owner = sqlite_consortium, sqlite_consortium.join("acme")
    owner.upload(consortium.listings([0]), family="Zeus")
    owner.upload(paths := consortium.listings([2]), family="Later")
    with consortium.database.write() as connection:
        connection.execute(
            sa.text("UPDATE families SET name = :h WHERE key = 'later'"), {"h": HASH}
        )
    consortium.retrain()
    owner.relabel(paths, None)  # As the upgrade does.

    verdict = owner.classify(paths[0])

    assert HASH in consortium.admin.get("/admin/models")[0]["families"]
    assert (verdict.family, verdict.best) == (None, "unknown")
    assert HASH not in f"{verdict} {consortium.admin.get('/models')}"


def test_the_upgrade_drops_names_that_mean_none_and_finds_spellings(tmp_path, database_url):
    labels = ["Zeus", "ZBot", f"SINGLETON:{HASH}", "n/a", "none", "Emotet"]
    old = {"zeus": "Zeus", "zbot": "Zeus", "none": "Zeus", "citadel": "Zeus", "unused": "Unused"}
    old |= {"emotet": "unknown", "unknown": "unknown", "n/a": "n/a", labels[2].lower(): labels[2]}
    with first_release_store(tmp_path, database_url) as insert:
        limits = {"samples": 6, "quota": 9, "rate_limit": 9, "revoked": False, "created_at": 0}
        insert("accounts", id=9, key="acme", name="acme", role="owner", **limits)
        codec = starter_codec(Kind.X86)
        row = {"kind": "x86", "method": codec.method, "created_at": 0}
        insert("codecs", id=codec.id, content=codec.to_bytes(), **row)
        counters = "revision changed_at trained_revision trained_at refitted_revision"
        row = dict.fromkeys([*counters.split(), "registry_revision"], 0)
        insert("kinds", kind="x86", codec_id=codec.id, **row)
        for label in labels:
            row = {"kind": "x86", "tlp": "amber", "first_revision": 0, "revision": 0}
            row |= {"family": label, "family_key": name_key(label), "created_at": 0}
            insert("samples", account_id=9, id=label, **row)
        for key, name in old.items():
            insert("families", kind="x86", key=key, name=name)
        detail = {"kind": "x86", "source": "CitaDel", "target": "zeus"}
        insert("audit_log", at=0, actor="admin", action="merge-families", detail=detail)

    with threaded_consortium(tmp_path, database_url) as consortium:
        assert listed(consortium) == {"Zeus": (3, ["CitaDel", "ZBot"]), "Emotet": (1, [])}
        assert registered(consortium) == {"zeus", "zbot", "citadel", "emotet"}
        with consortium.database.read() as connection:
            kept = connection.scalars(sa.select(schema.samples.c.family).order_by("number")).all()
        assert kept == ["Zeus", "ZBot", None, None, "Zeus", "Emotet"]
