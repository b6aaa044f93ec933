"""The admin settles conflicts, rejects quarantines and names clusters, and can take each back."""

import copy

import pytest

from malkin_core.errors import ConflictError, NotFoundError
from malkin_core.kinds import Kind
from malkin_models.dataset import UNLABELLED
from malkin_server.store import codecs, datasets, kinds, models
from tests.support.consortium import KERNEL_ONLY, family_name, json_lines, threaded_consortium

ALDER, CEDAR, FIR = map(family_name, (0, 2, 4))


def start(world, **options):
    world.acme, world.bob = world.join("acme"), world.join("bob")
    world.acme.upload(world.listings([0, 2, 4], range(14)), family_from_dir=True, **options)
    return world


def with_conflict(world):
    """Bob calls one of acme's Alder files Cedar."""
    start(world)
    [world.file] = world.listings([0], range(1))
    [world.sample] = world.bob.upload(world.file, family=CEDAR)
    world.retrain()
    [world.conflict] = conflicts(world)
    return world


@pytest.fixture(scope="module")
def many_conflicts(tmp_path_factory):
    """Views of one server, in each of which another `bob` calls one of acme's files Cedar."""
    with threaded_consortium(tmp_path_factory.mktemp("conflicts")) as world:
        start(world)
        views = []
        for number, file in enumerate(world.listings([0], range(7))):
            views.append(view := copy.copy(world))
            view.name, view.file, view.bob = f"bob{number}", file, world.join(f"bob{number}")
            [view.sample] = view.bob.upload(file, family=CEDAR)
        world.retrain()
        yield views


@pytest.fixture
def disputed(many_conflicts):
    """A conflict that no other test has touched. These tests do not train."""
    view = many_conflicts.pop()
    [view.conflict] = conflicts(view, search=view.name)
    return view


def with_flood(world):
    start(world).retrain()
    world.files = world.listings([0], range(100, 130))
    world.bob.upload(world.files, family="Win32.Alder")
    world.retrain()
    [world.held] = world.admin.get("/admin/quarantine")
    return world


@pytest.fixture
def flooded(sqlite_consortium):
    return with_flood(sqlite_consortium)


def with_cluster(world, **options):
    start(world, **options).retrain()
    world.acme.upload(world.listings([6], range(6)), **options)
    world.files = world.listings([6], range(6, 12))
    world.bob.upload(world.files)
    [world.cluster] = world.admin.get("/admin/clusters")["clusters"]
    return world


def conflicts(world, **query):
    return world.admin.get("/admin/conflicts", **query)["items"]


def settle(world, family, **request):
    path = f"/admin/conflicts/{world.conflict['id']}/settle"
    return world.admin.post(path, {"family": family, **request})


def name_cluster(world, family):
    return world.admin.post(f"/admin/clusters/{world.cluster['id']}/name", {"family": family})


def undo(world, plan):
    return world.admin.post(f"/admin/rulings/{plan['id']}/undo")


def disputes(owner):
    return {(one.state, one.label, one.trains_as) for one in owner.disputes()}


def labels(world, owner, trusted=False, **options):
    """The labels under which training is given an owner's samples, or those that it trusts."""
    with world.database.read() as connection:
        state = kinds.states(connection)[Kind.X86]
        revision = models.get(connection, state.model_version).trusted_revision
        codec = codecs.load(connection, state.codec_id)
        dataset, trust = datasets.load(connection, codec, revision, KERNEL_ONLY, **options)
    rows = zip(trust.labels if trusted else dataset.labels, dataset.owners, strict=True)
    own = [label for label, who in rows if dataset.owner_names[who] == owner]
    return [None if label == UNLABELLED else dataset.family_names[label] for label in own]


def served(world):
    return next(model for model in world.admin.get("/admin/models/versions") if model["serving"])


def test_a_conflict_is_listed_settled_learned_and_undone(consortium):
    world = with_conflict(consortium)
    claims = [(c["owner"], c["label"], c["set_aside"]) for c in world.conflict["claims"]]
    assert claims == [("acme", ALDER, False), ("bob", CEDAR, True)]
    assert world.conflict["claims"][1]["sample"] == world.sample.id
    [aside] = world.admin.get("/admin/set-aside", search="BOB")["items"]
    assert (aside["sample"], aside["conflict"]) == (world.sample.id, world.conflict["id"])
    assert conflicts(world, search="bob", order="family") == [world.conflict]
    assert disputes(world.bob) == {("set-aside", CEDAR, None)}
    assert disputes(world.acme) == {("conflict", ALDER, ALDER)}
    world.retrain()
    assert conflicts(world) == [world.conflict]

    preview = settle(world, ALDER.lower(), dry_run=True)
    change = {"owner": "bob", "label": CEDAR, "old": CEDAR, "new": ALDER, "samples": 1}
    assert (preview["changes"], conflicts(world)) == ([change], [world.conflict])
    plan = settle(world, ALDER, digest=preview["digest"])
    assert world.admin.get("/admin/audit", limit=1)[0]["detail"]["changes"] == [change]
    assert conflicts(world) == world.acme.disputes() == []

    world.work(quiet_seconds=0)
    assert labels(world, "bob", trusted=True) == [ALDER]
    assert [sample.family for sample in world.bob.samples()] == [CEDAR]
    assert disputes(world.bob) == {("overruled", CEDAR, ALDER)}
    assert world.admin.get("/admin/quarantine") == []

    undo(world, plan)
    world.work(quiet_seconds=0)
    assert [one["families"] for one in conflicts(world)] == [[ALDER, CEDAR]]
    assert world.admin.get("/admin/rulings", search="settle")["items"][0]["undone_at"]


def test_conflicts_are_searched_and_paged(disputed):
    every = conflicts(disputed, order="newest")
    page = disputed.admin.get("/admin/conflicts", order="newest", limit=1, offset=1)
    assert page == {"items": every[1:2], "total": len(every)}
    searches = {"ACME": len(every), "alder": len(every), disputed.sample.id[:12]: 1, "%": 0}
    assert {text: len(conflicts(disputed, search=text)) for text in searches} == searches
    assert conflicts(disputed, kind="dalvik") == []


def test_an_owner_reads_only_green_labels_and_no_holder(disputed):
    amber = disputed.http(disputed.bob).get("/disputes").text
    disputed.acme.relabel(disputed.file, ALDER, tlp="green")
    green = disputed.http(disputed.bob).get("/disputes").text
    assert (ALDER in amber, ALDER in green) == (False, True)
    hidden = "acme", disputed.conflict["id"], disputed.conflict["claims"][0]["sample"]
    assert [text for text in hidden if text in amber + green] == []
    assert disputed.join("carol").disputes() == []


def test_with_no_label_nothing_trains_and_undoing_uncovers_the_earlier_ruling(disputed):
    first, acmes = settle(disputed, ALDER), len(labels(disputed, "acme"))
    second = settle(disputed, None)
    assert (labels(disputed, disputed.name), len(labels(disputed, "acme"))) == ([], acmes - 1)
    undo(disputed, second)
    assert (labels(disputed, disputed.name), len(labels(disputed, "acme"))) == ([ALDER], acmes)
    undo(disputed, first)
    assert labels(disputed, disputed.name) == [CEDAR]
    with pytest.raises(ConflictError, match="already been undone"):
        undo(disputed, first)


def test_a_ruling_is_refused_for_a_stale_preview_or_a_misspelt_family(disputed):
    with pytest.raises(NotFoundError, match="did you mean"):
        settle(disputed, ALDER + "r")
    preview = settle(disputed, ALDER, dry_run=True)
    disputed.bob.relabel(disputed.file, family=FIR)
    with pytest.raises(ConflictError, match="since the preview"):
        settle(disputed, ALDER, digest=preview["digest"])
    assert labels(disputed, disputed.name) == [FIR]


def test_a_ruling_outlasts_a_repeated_upload_but_not_turning_red_or_a_relabelling(disputed):
    settle(disputed, ALDER)
    for tlp in "red", "amber":
        disputed.bob.connection.tell("PATCH", "/samples", {"ids": [disputed.sample.id], "tlp": tlp})
    assert labels(disputed, disputed.name) == [CEDAR]
    settle(disputed, ALDER)
    disputed.bob.upload(disputed.file, family=CEDAR)
    assert labels(disputed, disputed.name) == [ALDER]
    disputed.bob.relabel(disputed.file, family=FIR)
    disputed.bob.relabel(disputed.file, family=CEDAR)
    assert labels(disputed, disputed.name) == [CEDAR]


def test_a_withdrawal_ends_the_conflict_and_the_ruling(disputed):
    settle(disputed, FIR)
    disputed.bob.withdraw(disputed.file)
    disputed.bob.upload(disputed.file, family=CEDAR)
    assert labels(disputed, disputed.name) == [CEDAR]
    assert conflicts(disputed, search=disputed.conflict["id"]) == []


def test_a_rollback_learns_no_later_ruling(sqlite_consortium):
    disputed = with_conflict(sqlite_consortium)
    first = served(disputed)["version"]
    settle(disputed, "Other", new=True)
    disputed.retrain(force=True)
    assert "Other" in served(disputed)["families"]
    disputed.admin.post(f"/admin/models/{first}/serve")
    disputed.acme.withdraw(disputed.listings([4], range(1)))
    disputed.work(quiet_seconds=0)
    assert served(disputed)["version"] > first
    assert "Other" not in served(disputed)["families"]


def test_rejected_labels_stay_out_until_they_are_relabelled(consortium):
    world = with_flood(consortium)
    world.admin.post(f"/admin/quarantine/{world.held['id']}/reject")
    world.retrain()
    assert world.admin.get("/admin/quarantine") == labels(world, "bob") == []
    [told] = world.bob.quarantines()
    assert (told.cause, told.family, len(told.files)) == ("rejected", "Win32.Alder", 30)
    assert disputes(world.bob) == {("rejected", "Win32.Alder", None)}

    world.bob.relabel(world.files, family=ALDER)
    world.work(quiet_seconds=0)
    assert labels(world, "bob", trusted=True) == [ALDER] * 30
    assert world.bob.quarantines() == world.bob.disputes() == []


def test_a_release_is_previewed_and_can_be_undone_after_it_was_learned(flooded):
    path = f"/admin/quarantine/{flooded.held['id']}/release"
    preview = flooded.admin.post(path, {"dry_run": True})["plan"]
    assert [(c["old"], c["new"], c["samples"]) for c in preview["changes"]] == [
        (None, "Win32.Alder", 30)
    ]
    assert flooded.admin.get("/admin/quarantine") == [flooded.held]
    plan = flooded.admin.post(path, {"digest": preview["digest"]})["plan"]
    flooded.work()
    assert "Win32.Alder" in served(flooded)["families"]
    undo(flooded, plan)
    flooded.work(quiet_seconds=0)
    assert "Win32.Alder" not in served(flooded)["families"]


def test_an_undone_rejection_is_screened_again_and_its_alias_can_be_accepted(flooded):
    undo(flooded, flooded.admin.post(f"/admin/quarantine/{flooded.held['id']}/reject")["plan"])
    flooded.work(quiet_seconds=0)
    assert [one["samples"] for one in flooded.admin.get("/admin/quarantine")] == [30]
    [found] = flooded.admin.get("/admin/families/suggestions")
    assert (found["alias"], found["family"]) == ("Win32.Alder", ALDER)
    flooded.admin.post("/admin/families/accept", {"alias": "win32.alder"})
    assert flooded.admin.get("/admin/families/suggestions") == []
    flooded.work(quiet_seconds=0)
    assert labels(flooded, "bob", trusted=True) == [ALDER] * 30


def test_the_report_suggests_two_names_that_the_model_confuses(sqlite_consortium):
    world = start(sqlite_consortium)
    world.acme.upload(world.listings([0], range(14, 90)), family=ALDER)
    world.acme.upload(world.listings([0], range(90, 120)), family="Second")
    world.retrain()
    found = world.admin.get("/admin/families/suggestions")
    assert [(one["alias"], one["family"]) for one in found] == [("Second", ALDER)]


def test_a_named_cluster_is_learned_by_a_refit_and_owners_can_override_it(consortium):
    world = with_cluster(consortium)
    name_cluster(world, "Newcomer")
    world.work(quiet_seconds=3600)
    assert world.bob.classify(world.listings([6], range(50, 51))[0]).best == "Newcomer"
    assert "Newcomer" in world.http(world.bob).get("/models").json()[0]["families"]
    assert {sample.family for sample in world.bob.samples()} == {None}
    assert disputes(world.bob) == {("named", None, "Newcomer")}

    world.bob.relabel(world.files[0], family="Mine")
    assert world.bob.decline_name(world.files[:2]) == 1
    assert sorted(map(str, labels(world, "bob"))) == ["Mine", *["Newcomer"] * 4, "None"]
    sizes = {family["name"]: family["samples"] for family in world.admin.get("/admin/families")}
    assert (sizes["Newcomer"], sizes["Mine"]) == (10, 1)


def test_the_portable_model_gets_no_named_sample_without_consent(sqlite_consortium):
    world = with_cluster(sqlite_consortium, tlp="green")
    name_cluster(world, "Newcomer")
    assert labels(world, "bob", for_portable=True) == []
    world.bob.set_portable(True)
    assert labels(world, "bob", for_portable=True) == ["Newcomer"] * 6
    assert labels(world, "bob", trusted=True, for_portable=True) == [None] * 6


def test_a_ruling_that_screening_doubts_waits_in_quarantine(sqlite_consortium):
    world = start(sqlite_consortium)
    world.retrain()
    world.acme.upload(world.listings([6], range(12)), family="First")
    world.bob.upload(world.listings([6], range(12, 24)))
    [world.cluster] = world.admin.get("/admin/clusters")["clusters"]
    name_cluster(world, "Second")
    world.work(quiet_seconds=3600)
    [held] = world.admin.get("/admin/quarantine")
    assert (held["owner"], held["family"], held["alias_of"]) == ("bob", "Second", "First")
    assert "Second" not in served(world)["families"]
    assert disputes(world.bob) == {("named", None, None)}
    world.admin.post("/admin/families/accept", {"alias": "Second"})
    world.retrain()
    assert labels(world, "bob", trusted=True) == ["First"] * 12


def test_the_commands_settle_a_conflict_and_tell_its_owner(disputed):
    listed = disputed.admin_command("conflicts").stdout.splitlines()
    assert [disputed.sample.id, disputed.name, CEDAR] in [line.split()[:3] for line in listed]
    settled = disputed.admin_command("conflicts", "settle", disputed.conflict["id"], ALDER)
    assert "To undo it: malkin admin rulings undo" in settled.stdout
    [told] = json_lines(disputed.owner_command(disputed.bob, "disputes", "--json"))
    assert (told["state"], told["paths"]) == ("overruled", [str(disputed.file)])
