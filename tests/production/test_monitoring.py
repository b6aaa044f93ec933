"""Metrics, logs and a full disk, on one real server; and generated requests."""

import json
import os
import resource
import subprocess
import sys
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families

from malkin_core.wire.accounts import Invitation
from malkin_owner import Client
from tests.support.consortium import process_consortium, threaded_consortium, wait_until
from tests.support.routes import as_text, operations


def scrape(consortium):
    headers = {"Authorization": f"Bearer {consortium.home.metrics_token.read_text()}"}
    families = text_string_to_metric_families(
        consortium.http().get("/metrics", headers=headers).text
    )
    return {sample.name: sample.value for family in families for sample in family.samples}


def test_the_metrics_count_samples_and_requests(sqlite_consortium):
    sqlite_consortium.join("acme").upload(sqlite_consortium.listings([0], range(3)))
    metrics = scrape(sqlite_consortium)
    assert (metrics["malkin_samples"], metrics["malkin_database_up"]) == (3, 1)
    assert metrics["malkin_request_seconds_count"] >= 1


def test_the_metrics_token_opens_nothing_else(sqlite_consortium):
    http = sqlite_consortium.http()
    headers = {"Authorization": f"Bearer {sqlite_consortium.home.metrics_token.read_text()}"}
    others = [(method, url) for method, path, url in operations(http) if path != "/metrics"]
    guarded = [call for call in others if http.request(*call).status_code == 401]
    assert ("GET", "/samples") in guarded
    assert [c for c in guarded if http.request(*c, headers=headers).status_code != 401] == []


def test_an_outage_shows_in_metrics_and_readiness_and_logs_keep_no_secret(tmp_path, postgres):
    url = postgres.new_database().replace("malkin@", "malkin:hunter2@")
    with process_consortium(tmp_path, "--no-auto-train", database_url=url) as consortium:
        invitation = consortium.invite("acme")
        owner, log = Client.join(invitation, tmp_path / "acme"), consortium.server.log
        [file] = consortium.listings([0], range(1))
        tensor, http = owner.encode(file), consortium.http(owner)
        wait_until(lambda: "worker ready" in log.read_text())

        postgres.stop()
        try:
            answer = http.post("/samples", params={"family": "Hush.Hush"}, content=tensor)
            assert (answer.status_code, answer.headers["Retry-After"]) == (503, "1")
            assert [http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
            assert scrape(consortium)["malkin_database_up"] == 0
            wait_until(lambda: '"logger": "dbos"' in log.read_text())
        finally:
            postgres.start()
        assert owner.upload(file, family="Hush.Hush")[0].status == "stored"
        home = consortium.home
        secrets = [
            *(
                "hunter2",
                "Hush.Hush",
                as_text(tensor)[400:460],
                Invitation.parse(invitation).secret,
            ),
            *(
                owner.credentials.token,
                home.admin_token.read_text(),
                home.metrics_token.read_text(),
            ),
        ]

    text = log.read_text()
    entries = [json.loads(line) for line in text.splitlines() if not line.startswith("Serving")]
    assert all({"time", "level", "logger", "message"} <= entry.keys() for entry in entries)
    assert "the database failed" in text
    assert [secret for secret in secrets if secret in text] == []


def test_a_full_disk_refuses_uploads_loses_nothing_and_recovers(tmp_path):
    with process_consortium(tmp_path, "--no-worker") as consortium:
        owner, server = consortium.join("acme"), consortium.server.process.pid
        owner.upload(consortium.listings([0, 2]), family_from_dir=True)
        consortium.retrain()
        http, [file] = consortium.http(owner), consortium.listings([0], range(50, 51))
        tensor = owner.encode(file)

        full = 1 << 18  # No file may be written beyond this, as on a full disk.
        limits = resource.prlimit(server, resource.RLIMIT_FSIZE, (full, resource.RLIM_INFINITY))
        tensors = (tensor[:-2] + number.to_bytes(2) for number in range(1, 2000))
        answers = enumerate(http.post("/samples", content=content) for content in tensors)
        stored, refused = next((n, answer) for n, answer in answers if not answer.is_success)
        assert (refused.status_code, "full" in refused.json()["detail"]) == (503, True)
        assert owner.classify(file).model == 1
        assert len(owner.samples()) == 24 + stored

        resource.prlimit(server, resource.RLIMIT_FSIZE, limits)
        assert owner.upload(file)[0].status == "stored"
        assert owner.account().samples == len(owner.samples()) == 25 + stored


def test_schemathesis_finds_no_server_error(tmp_path, postgres):
    """On PostgreSQL, the stricter database. `FUZZ_EXAMPLES=200` makes it a long run."""
    with threaded_consortium(tmp_path, postgres.new_database()) as consortium:
        consortium.join("acme").upload(consortium.listings([0, 2]), family_from_dir=True)
        consortium.retrain()
        finished = subprocess.run(
            [
                *(Path(sys.executable).with_name("schemathesis"), "run"),
                f"{consortium.url}/openapi.json",
                f"--tls-verify={consortium.home.ca_certificate}",
                f"--header=Authorization: Bearer {consortium.home.admin_token.read_text()}",
                f"--max-examples={os.environ.get('FUZZ_EXAMPLES', 5)}",
                f"--phases={'coverage,fuzzing' if 'FUZZ_EXAMPLES' in os.environ else 'fuzzing'}",
                *("--checks=not_a_server_error", "--seed=1", "--generation-database=none"),
            ],
            cwd=tmp_path,
            env=os.environ | {"no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
        )
    assert finished.returncode == 0, finished.stdout[-6000:]
    print(finished.stdout)
