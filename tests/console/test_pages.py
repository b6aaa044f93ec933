import html
import re
from dataclasses import replace

import numpy as np

from malkin_core.codecs.codec import starter_codec
from malkin_core.codecs.tensor import Tensor
from malkin_core.kinds import Kind
from malkin_core.wire.states import Tlp
from malkin_server.console import tensor_map
from malkin_server.store import accounts, uploads
from tests.console.visiting import HOSTILE_FAMILIES, HOSTILE_OWNER, Visitor

ID = re.compile(r'class="id">(\w{32})<')


def store(consortium, owner, families, tlp=Tlp.AMBER, seed=0):
    """Store one random tensor for each label; return their ids."""
    codec = starter_codec(Kind.X86)
    values = np.random.default_rng(seed).normal(0, 0.05, (len(families), *codec.shape))
    batch = [
        uploads.Upload(Tensor.quantise(codec.id, own), Kind.X86, None, family, tlp)
        for own, family in zip(values, families, strict=True)
    ]
    with consortium.database.write() as connection:
        caller = accounts.named(connection, owner.credentials.name)
        return [state.id for state, _ in uploads.store(connection, caller, batch)]


def test_empty_pages_name_the_next_command(consortium):
    admin = Visitor(consortium, "admin")
    for path, command in {
        "/": "malkin admin invite",
        "/owners": "malkin admin invite",
        "/families": "owner upload",
        "/map": "owner upload",
        "/labels": "malkin admin retrain",
        "/models": "malkin admin retrain",
        "/training": "malkin admin retrain",
        "/samples": "owner upload",
        "/withdrawals": "owner withdraw",
    }.items():
        text = admin.get(path).text if path == "/training" else admin.page(path)
        assert f"<code>{command}" in text, path
    assert "<code>owner upload" in Visitor(consortium, consortium.join("acme")).page("/")


def test_an_owner_sees_its_gain_and_nothing_of_others(trained):
    acme = Visitor(trained, trained.acme)
    seen = html.unescape("".join(acme.page(path) for path in ("/", "/samples", "/withdrawals")))
    gain = trained.admin.get("/admin/models")[0]["report"]["owners"]["acme"]

    assert f"{100 * (gain['together'] - gain['alone']):+.1f}</b> points" in seen
    assert "+3</b> families" in seen
    assert set(ID.findall(seen)) == {sample.id for sample in trained.acme.samples()}
    # The first family is the verdict on one of its own samples.
    for name in (HOSTILE_OWNER, *HOSTILE_FAMILIES[1:]):
        assert name not in seen


def test_red_samples_show_on_no_admin_page(trained):
    admin = Visitor(trained, "admin")
    for path in ("/", "/families", "/map", "/labels", "/models/1", "/audit"):
        assert "Secret" not in admin.page(path), path
    assert admin.page("/map").count("</title></use>") == 61


def test_the_map_is_bounded_keeps_rare_families_and_drops_samples_at_once(consortium, monkeypatch):
    monkeypatch.setattr(tensor_map, "MAX_POINTS", 30)
    owner, admin = consortium.join("acme"), Visitor(consortium, "admin")
    store(consortium, owner, ["Secret"] * 50, Tlp.RED, seed=1)
    rare = store(consortium, owner, ["Rare"] * 3 + ["Common"] * 200 + [None] * 2)[:3]
    drawn = re.findall(r"<title>(\w+) · acme", admin.page("/map"))
    assert {name: drawn.count(name) for name in drawn} == {"Common": 25, "Rare": 3, "Unlabelled": 2}

    owner.set_tlp(rare[:2], Tlp.RED)
    owner.withdraw(rare[2:])

    assert "Rare" not in admin.get("/map").text


def test_the_map_copes_with_copies_of_one_tensor(sqlite_consortium):
    for number in range(tensor_map.MIN_POINTS):
        store(sqlite_consortium, sqlite_consortium.join(f"owner {number}"), ["Same"])
    text = Visitor(sqlite_consortium, "admin").page("/map", colour="owner")
    assert len(re.findall(r'x="[\d.]+%" y="[\d.]+%"><title', text)) == tensor_map.MIN_POINTS


def test_owners_who_have_yet_to_sync_are_named(sqlite_consortium):
    store(sqlite_consortium, sqlite_consortium.join("acme"), ["A", "B"])
    admin = Visitor(sqlite_consortium, "admin")
    assert "In sync" in admin.page("/owners")

    other = replace(starter_codec(Kind.X86), method="other")
    sqlite_consortium.admin.send("POST", "/admin/codecs", content=other.to_bytes())

    assert "2 to sync" in admin.page("/owners")
    assert "1 owner</a> yet to run" in admin.page("/")
