"""Aliases from other tools' lists. The lists here are made up, in those tools' formats."""

import json
from contextlib import closing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from malkin_core.errors import ConflictError, InputError
from malkin_core.kinds import Kind
from malkin_core.labels.alias_lists import read_alias_lists
from malkin_core.labels.names import name_key
from malkin_core.wire.families import ImportRequest, Synonyms
from malkin_server.runtime.opening import open_database
from malkin_server.store import alias_imports, families
from malkin_server.store.family_changes import Planner, carry_out, plan_undo
from tests.server.test_family_registry import APART, SIZES, Registry, store

GALAXY = {
    "type": "made-up",
    "values": [
        {"value": "Zeus - S9001", "meta": {"synonyms": ["Zbot", "Wsnpoem"]}},
        {"value": "Gone", "revoked": True, "meta": {"synonyms": ["Gatak"]}},
        {"value": "worm", "description": "CLASS:worm", "meta": {"synonyms": ["Gatak"]}},
        {"value": "Alone"},
    ],
}
FROM_GALAXY = [("Zeus - S9001", ["Zeus", "Zbot", "Wsnpoem"]), ("Alone", [])]
TAXONOMY = "# tags\nFAM:zbot\nFAM:gatak\nCLASS:grayware:adware\nBEH:autorun\nGEN:heur\n"
TAGGING = "zeus\tzbot\nzbotk\tzeus\nadw\tadware\ngatrun\tautorun\tFAM:gatak\nloop pool\npool loop\n"
FROM_AVCLASS = [("gatak", ["gatrun"]), ("zbot", ["zbotk", "zeus"])]


def read(folder, files, encoding="utf-8", newline="\n"):
    for name, text in files.items():
        (folder / name).write_text(text, encoding, newline=newline)
    return read_alias_lists([folder / name for name in files])


@pytest.mark.parametrize("saved", [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
def test_the_formats_are_read_as_people_save_them(tmp_path, saved):
    assert read(tmp_path, {"g.txt": json.dumps(GALAXY, indent=2)}, *saved) == FROM_GALAXY
    files = {"a.tagging": TAGGING, "a.taxonomy": TAXONOMY, "a.expansion": "gatak\tzbot\n"}
    assert read(tmp_path, files, *saved) == FROM_AVCLASS
    older = {"a.aliases": "zeus zbot\nwin win32\n\n", "a.generics": "# words\nwin32\n"}
    assert read(tmp_path, older, *saved) == [("zbot", ["zeus"])]


def test_an_export_in_misps_own_format_is_read(tmp_path):
    elements = [{"key": "refs", "value": "x"}, {"key": "synonyms", "value": "Zbot"}]
    export = {"response": [{"GalaxyCluster": {"value": "Zeus", "GalaxyElement": elements}}]}
    assert read(tmp_path, {"export.json": json.dumps(export)}) == [("Zeus", ["Zbot"])]


def test_a_tagging_file_needs_its_taxonomy_and_finds_it_beside_itself(tmp_path):
    with pytest.raises(InputError, match="give that file too"):
        read(tmp_path, {"a.tagging": "adw\tadware\n"})
    (tmp_path / "a.taxonomy").write_text(TAXONOMY)
    assert read(tmp_path, {"a.tagging": TAGGING}) == FROM_AVCLASS


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"g.json": '{"name": "A galaxy", "type": "tool"}'}, "no galaxy clusters"),
        ({"g.json": '{"values": [{"value": 3}]}'}, "no galaxy clusters"),
        ({"g.json": '{"values": ['}, "not valid JSON"),
        ({"page.json": "<!DOCTYPE html>"}, "line 1 is neither"),
        ({"tax.txt": TAXONOMY, "renamed.txt": "gatak\tzbot\n"}, "no family a second name"),
    ],
)
def test_what_holds_no_aliases_is_refused_with_the_cause(tmp_path, files, cause):
    with pytest.raises(InputError, match=cause):
        read(tmp_path, files)


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    url = f"sqlite:///{tmp_path_factory.mktemp('imports') / 'malkin.db'}"
    with closing(open_database(url)) as opened:
        with opened.write() as connection:
            store(connection, SIZES | {"Trojan": 1})
        yield opened


@pytest.fixture
def connection(database):
    with database.read() as uncommitted:
        yield uncommitted


def plan(connection, *lists, **options):
    listed = [Synonyms(names[0], list(names[1:])) for names in lists]
    return alias_imports.plan(connection, ImportRequest(families=listed, **options))


@pytest.mark.parametrize(
    ("lists", "options", "left_out"),
    [
        ([["Zeus", "Zbot"], ["Gatak", "Zbot"]], {}, ["Zbot"]),
        ([["Zeus", "Zbot"], ["Zbot", "Gatak"]], {}, ["Zbot"]),
        ([["Hydra", "Zeus"], ["Hydra", "Gatak"]], {}, []),
        ([["Zeus", "trojan", "n/a", "x" * 200]], {}, ["Trojan"]),
        ([["Zeus", "Zbot"]], {"skip": ("ZBOT",)}, ["Zbot"]),
    ],
)
def test_shared_generic_and_skipped_names_merge_nothing(connection, lists, options, left_out):
    found = plan(connection, *lists, **options)
    assert (found.moves, [one.name for one in found.left_out]) == ([], left_out)


def test_a_misspelt_name_to_skip_stops_a_merger(connection):
    with pytest.raises(InputError, match="'Zbto' to skip"):
        plan(connection, ["Zeus", "Zbot"], skip=("Zbto",))


def test_nothing_merges_through_a_family_that_two_listed_ones_claim(connection):
    carry_out(connection, "admin", Planner(connection, Kind.X86).alias("Citadel", "Zeus", True))
    assert plan(connection, ["Zeus", "Zbot"], ["Citadel", "Gatak"]).mergers == []


def test_a_name_that_was_split_off_stays_apart(connection):
    carry_out(connection, "admin", Planner(connection, Kind.X86).merge("Zbot", "Zeus", False))
    carry_out(connection, "admin", Planner(connection, Kind.X86).split("Zbot"))
    assert plan(connection, ["Zeus", "Zbot"]).moves == []


NAMES = st.sampled_from([*SIZES, "zeus", "Trojan", "Emotet", "Heodo", "Geodo", "Vundo"])


@given(st.lists(st.lists(NAMES, min_size=1, max_size=4), max_size=4), st.booleans())
def test_any_import_merges_only_what_it_shows_and_is_undone_exactly(database, lists, everything):
    with database.read() as connection:
        before = families.registry(connection, Kind.X86)
        found = plan(connection, *lists, all=everything, kind=Kind.X86)
        carry_out(connection, "admin", found)
        after = families.registry(connection, Kind.X86)
        shown = {name_key(one.source): one.target for one in found.mergers}
        assert {key: after[key] for key in before} == before | shown
        if found.moves:
            carry_out(connection, "admin", plan_undo(connection, None))
        assert families.registry(connection, Kind.X86) == before


def test_an_import_into_every_kind_is_one_change(consortium):
    registry = Registry(consortium)
    listed = [{"name": "Emotet", "others": ["Heodo"]}, {"name": "Zbot", "others": ["Zeus"]}]
    done = registry.post("import", families=listed, all=True)
    assert {move["kind"] for move in done["moves"]} == set(Kind)
    assert done["mergers"] == [{"kind": "x86", "source": "Zbot", "target": "Zeus", "samples": 2}]
    registry.post("rename", kind="dalvik", source="Emotet", target="Geodo")
    with pytest.raises(ConflictError, match="undo that first"):
        registry.post("undo", number=done["number"])
    for number in done["number"] + 1, done["number"]:
        registry.post("undo", number=number)
    assert registry.families() == APART


def test_an_import_is_refused_if_an_upload_since_the_preview_would_be_merged(sqlite_consortium):
    registry, listed = Registry(sqlite_consortium), [{"name": "Gatak", "others": ["Stegoloader"]}]
    preview = registry.post("import", families=listed, dry_run=True)
    registry.upload({"Stegoloader": 1}, seed=1)
    with pytest.raises(ConflictError, match="since the preview"):
        registry.post("import", families=listed, revision=preview["revision"])


def test_the_command_merges_only_when_it_is_told_to(sqlite_consortium, tmp_path):
    registry = Registry(sqlite_consortium)
    (path := tmp_path / "galaxy.json").write_text(json.dumps(GALAXY))
    unasked = sqlite_consortium.admin_command("family", "import", path)
    assert ["Zbot", "2", "Zeus", "x86"] in map(str.split, unasked.stdout.splitlines())
    assert ("add --yes" in unasked.stderr, registry.families()) == (True, APART)
    sqlite_consortium.admin_command("family", "import", path, "--yes")
    assert registry.families()["Zeus"] == (6, ["Wsnpoem", "Zbot", "Zeus - S9001"])
