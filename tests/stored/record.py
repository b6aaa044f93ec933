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
from tests.support.consortium import threaded_consortium


def record(target, scratch):
    target.mkdir()
    with threaded_consortium(scratch) as consortium:
        owner, paths = consortium.join("acme"), consortium.listings([0, 2], range(12))
        codec = learn_codec(lambda: [(read_sample(p), p.parent.name) for p in paths], Kind.X86)
        consortium.admin.send("POST", "/admin/codecs", content=codec.to_bytes())
        owner.upload(paths, family_from_dir=True, tlp="green")
        owner.withdraw(paths[0])
        [red] = owner.upload(consortium.listings([0], range(50, 51)), tlp="red")
        consortium.admin.post("/admin/retrain")
        consortium.work(settings=TrainingSettings(effort=0.1))
        owner.pull_models()
        (target / "sample.tensor").write_bytes(owner.encode(paths[1]))
        expected = {
            "sample": owner.find(paths[1])[0],
            "samples": consortium.http(owner).get("/samples").json(),
            "withdrawals": consortium.http(owner).get("/withdrawals").json(),
            "verdict": asdict(owner.classify(paths[1])),
            "local verdict": asdict(owner.classify(paths[1], local=True)),
            "red": red.id,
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
