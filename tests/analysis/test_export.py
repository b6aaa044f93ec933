import csv
import hashlib
import io
import json
import os
import shutil
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from malkin_core.errors import ExitCode, InputError
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import Verdict
from malkin_owner.exports import misp, stix
from malkin_owner.exports.records import Export, Record
from malkin_owner.exports.tables import _inert
from tests.analysis.codec_change import change_codec
from tests.support.consortium import family_name, json_lines

FORMULA = '=HYPERLINK("x";"y")'


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


@pytest.fixture(scope="module")
def holdings(trained, tmp_path_factory):
    """An owner with a green, a red and an unknown sample, a copy, and one sent without a ledger."""
    owner = trained.join("exporter")
    green, red, bare = trained.listings([0], range(400, 403))
    [strange] = trained.listings([6], range(400, 401))
    copy = shutil.copy(green, tmp_path_factory.mktemp("copies") / os.fsdecode(b"odd\xff\n.asm"))
    owner.upload([green, copy], family=family_name(0), tlp="green")
    owner.upload(red, family=FORMULA, tlp="red")
    owner.upload(strange)
    trained.http(owner).post("/samples", content=owner.encode(bare))
    return owner, green, red, strange


def test_stix_parses_with_markings_hashes_labels_and_verdicts(holdings):
    import stix2

    owner, green, red, strange = holdings
    objects = {o.id: o for o in stix2.parse(owner.export("stix")).objects}
    files = {o.hashes["SHA-256"]: o for o in objects.values() if "hashes" in o}
    verdicts = {o.sample_ref: o for o in objects.values() if o.type == "malware-analysis"}
    labels = {
        objects[o.source_ref].sample_refs[0]: objects[o.target_ref]
        for o in objects.values()
        if o.type == "relationship"
    }
    assert (len(files), len(verdicts)) == (3, 4)
    for path, marking, label, verdict in (
        (green, stix2.TLP_GREEN, family_name(0), family_name(0)),
        (red, stix2.TLP_RED, FORMULA, family_name(0)),
        (strange, stix2.TLP_AMBER, None, None),
    ):
        file = files[sha256(path)]
        assert file.id == stix2.File(name=file.name, hashes=file.hashes).id
        assert objects[marking.id] == marking
        assert verdicts[file.id].get("result_name") == verdict
        assert labels.get(file.id, {}).get("name") == label
        for stated in filter(None, (file, verdicts[file.id], labels.get(file.id))):
            assert stated.object_marking_refs == [marking.id]
    again = owner.export("stix")
    assert {o["id"] for o in json.loads(again)["objects"]} == objects.keys()
    assert str(green.parent) not in again


def test_misp_loads_with_the_strictest_marking(holdings):
    from pymisp import MISPEvent

    owner, green, red, _ = holdings
    event = MISPEvent()
    event.load(owner.export("misp"))
    assert ([tag.name for tag in event.tags], event.distribution) == (["tlp:red"], 0)
    hashes = {a.value: a for o in event.objects for a in o.get_attributes_by_relation("sha256")}
    assert (len(event.objects), len(hashes)) == (5, 3)
    assert {tag.name for tag in hashes[sha256(green)].tags} == {
        "tlp:green",
        f'malkin:label="{family_name(0)}"',
        f'malkin:verdict="{family_name(0)}"',
        f'misp-galaxy:malpedia="{family_name(0)}"',
    }
    assert hashes[sha256(red)].tags[0].name == "tlp:red"
    assert all(file._validate() for file in event.objects if len(file.attributes) > 1)
    assert json.loads(owner.export("misp", green))["Event"]["Tag"] == [{"name": "tlp:green"}]


def export_of(*labels, verdict=None):
    """One file, stored once for each label."""
    numbers = {"confidence": 0.9, "novelty": 0.1, "model": 1, "members": {}}
    judged = Verdict(family=verdict, best=verdict or "Zeus", **numbers)
    stored = {"kind": "x86", "tlp": Tlp.AMBER, "uploaded_at": "2026-01-02T03:04:05Z"}
    samples = (SimpleNamespace(id=str(n), family=name, **stored) for n, name in enumerate(labels))
    return Export("acme", datetime.now(UTC), [Record(s, "a", "ab" * 32, judged) for s in samples])


@pytest.mark.parametrize(
    ("labels", "verdict", "result", "is_malware"),
    [
        ([None], "Zeus", "suspicious", False),
        ([None], "benign", "benign", False),
        ([None], None, "unknown", False),
        (["Zeus"], "Zeus", "suspicious", True),
        (["Zeus"], "benign", "unknown", True),
        (["benign"], "Zeus", "benign", False),
        (["Goodware"], None, "benign", False),
        (["Zeus", "benign"], "Zeus", "benign", False),
        (["n/a"], "SINGLETON:" + "cd" * 16, "unknown", False),
    ],
)
class TestWhatIsCalledMalware:
    def test_in_stix(self, labels, verdict, result, is_malware):
        import stix2

        objects = stix2.parse(stix.render(export_of(*labels, verdict=verdict))).objects
        assert {o.result for o in objects if o.type == "malware-analysis"} == {result}
        assert any(o.type == "malware" for o in objects) == is_malware

    def test_in_misp(self, labels, verdict, result, is_malware):
        event = json.loads(misp.render(export_of(*labels, verdict=verdict)))["Event"]
        assert any(a["to_ids"] for o in event["Object"] for a in o["Attribute"]) == is_malware
        assert galaxy_tags(event) == ({'misp-galaxy:malpedia="Zeus"'} if is_malware else set())


def galaxy_tags(event):
    tags = (tag["name"] for o in event["Object"] for a in o["Attribute"] for tag in a["Tag"])
    return {tag for tag in tags if tag.startswith("misp-galaxy:")}


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("Agent Tesla", "Agent Tesla"),
        ("Trojan:Win32/Zbot", "Trojan_Win32/Zbot"),
        ('a" misp-galaxy:threat-actor="b', "a' misp-galaxy_threat-actor_'b"),
    ],
)
def test_a_galaxy_tag_holds_any_label_as_one_name(label, name):
    event = json.loads(misp.render(export_of(label, verdict="Zeus")))["Event"]
    assert galaxy_tags(event) == {f'misp-galaxy:malpedia="{name}"'}


def test_csv_and_json_lines_agree_and_csv_holds_no_formula(trained, holdings, tmp_path):
    owner, _, red, _ = holdings
    output = tmp_path / "samples.csv"
    trained.owner_command(owner, "export", "--format", "CSV", "-o", output)
    rows = list(csv.DictReader(io.StringIO(output.read_bytes().decode())))
    lines = json_lines(trained.owner_command(owner, "export", "--json"))

    assert [(r["id"], r["sha256"] or None) for r in rows] == [(n["id"], n["sha256"]) for n in lines]
    [row], [line] = ([r for r in records if r["path"] == str(red)] for records in (rows, lines))
    assert (row["label"], line["label"]) == (f"'{FORMULA}", FORMULA)
    assert (line["sha256"], line["confidence"]) == (sha256(red), owner.classify(red).confidence)
    assert output.stat().st_mode & 0o077 == 0

    for precious in (red, owner.home.ledger_file):
        content = precious.read_bytes()
        assert trained.owner_command(owner, "export", "-o", precious).returncode == ExitCode.USAGE
        assert precious.read_bytes() == content


@given(st.text('=+-@;\t\r\n "a', max_size=8))
def test_no_separator_makes_a_formula_of_a_cell(text):
    cell = _inert(text)
    assert cell.replace("'", "") == text
    for part in cell.translate(str.maketrans("\t\r\n", ";;;")).split(";"):
        assert not part.lstrip(' "').startswith(("=", "+", "-", "@"))


def test_verdicts_are_current_from_no_model_to_a_codec_change(consortium):
    import stix2

    owner = consortium.join("acme")
    assert stix2.parse(owner.export("stix"), version="2.1").type == "bundle"
    with pytest.raises(InputError, match="choose from stix, misp, csv, jsonl"):
        owner.export("xml")

    def verdicts():
        lines = map(json.loads, owner.export("jsonl").splitlines())
        return {(line["best"], line["label"]) for line in lines}

    owner.upload(consortium.listings([0, 2]), family_from_dir=True)
    assert verdicts() == {(None, family_name(0)), (None, family_name(2))}
    consortium.retrain()
    change_codec(consortium)
    owner.upload(consortium.listings([2], range(50, 51)))
    assert verdicts() == {(family_name(f),) * 2 for f in (0, 2)} | {(family_name(2), None)}
