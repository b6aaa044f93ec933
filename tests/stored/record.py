"""Record what a release stores, from synthetic listings: `python -m tests.stored.record NAME`.

Run it once for each release that changes a format. Recorded folders never change afterwards.
The recorded token opens nothing but the recorded database.
"""

import json
import shutil
import sys
import tempfile
import zipfile
from dataclasses import asdict
from pathlib import Path

from malkin_core.codecs.learning import learn_codec
from malkin_core.kinds import Kind
from malkin_core.readers import read_sample
from malkin_models.settings import TrainingSettings
from malkin_server.runtime.backups import back_up
from tests.support.consortium import DISTINCT, threaded_consortium
from tests.support.teams import colleague


def use_team_features(consortium, owner, partner, family):
    """Leave a note, a ruling, a cursor of changes and a watch's journal. Return what shows them."""
    owner.notes.answer(partner.notes.ask("Who has seen this?", family=family).id, "We have.")
    [conflict] = consortium.admin.get("/admin/conflicts")["items"]
    consortium.admin.post(f"/admin/conflicts/{conflict['id']}/settle", {"family": family})
    assert any(change.tlp != "red" for change in owner.changes().changes)
    [watched] = DISTINCT.write(consortium.folder / "inbox", 0, range(70, 71))
    owner.watch(watched.parent, lambda _: None, once=True, settle=0)
    lists = "/account/users", "/notes/received", "/sync/entries", "/changes", "/admin/rulings"
    return {
        path: consortium.http("admin" if "admin" in path else owner).get(path).json()
        for path in lists
    }


def record(target, scratch):
    target.mkdir()
    with threaded_consortium(scratch) as consortium:
        owner, paths = consortium.join("acme"), consortium.listings([0, 2], range(12))
        codec = learn_codec(lambda: [(read_sample(p), p.parent.name) for p in paths], Kind.X86)
        consortium.admin.send("POST", "/admin/codecs", content=codec.to_bytes())
        owner.upload(paths, family_from_dir=True, tlp="green")
        owner.withdraw(paths[0])
        [red] = owner.upload(consortium.listings([0], range(50, 51)), tlp="red")
        partner = consortium.join("partner")
        partner.upload(paths[-1], family=paths[1].parent.name)
        colleague(consortium, owner, "analyst").upload(consortium.listings([2], range(60, 66)))
        consortium.admin.post("/admin/retrain")
        consortium.work(settings=TrainingSettings(effort=0.1))
        owner.pull_models()
        team = use_team_features(consortium, owner, partner, paths[-1].parent.name)
        (target / "sample.tensor").write_bytes(owner.encode(paths[1]))
        expected = {
            "sample": owner.find(paths[1])[0],
            "samples": consortium.http(owner).get("/samples").json(),
            "withdrawals": consortium.http(owner).get("/withdrawals").json(),
            "verdict": asdict(owner.classify(paths[1])),
            "local verdict": asdict(owner.classify(paths[1], local=True)),
            "red": red.id,
            "team": team,
        }
        back_up(consortium.home, None, scratch / "backup.zip")
    unneeded = shutil.ignore_patterns("codecs", "ca.pem", "*.lock")
    shutil.copytree(owner.home.path, target, ignore=unneeded, dirs_exist_ok=True)
    (target / "expected.json").write_text(json.dumps(expected, indent=1))
    # The authority's key stays out of the repository.
    with (
        zipfile.ZipFile(scratch / "backup.zip") as whole,
        zipfile.ZipFile(target / "backup.zip", "w", zipfile.ZIP_DEFLATED) as kept,
    ):
        for name in ("manifest.json", "malkin.db"):
            kept.writestr(name, whole.read(name))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        record(Path(__file__).with_name(sys.argv[1]), Path(folder))
