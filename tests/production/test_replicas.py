"""Sessions, the end of access, and limits, on two server processes that share a PostgreSQL."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPSConnection
from threading import Barrier
from urllib.parse import urlsplit

import pytest

from benchmarks.fleet import fleet
from malkin_core.trust import trusting
from malkin_core.wire.accounts import Invitation
from malkin_core.wire.notes import NOTES_A_DAY
from tests.console.visiting import Visitor, csrf_in
from tests.support.teams import as_new, colleague, http_with

# How long a replica may still accept an ended token, as docs/operations.md promises.
DOCUMENTED_SECONDS = 1.0


@pytest.fixture(scope="module")
def two_servers(tmp_path_factory, postgres):
    with fleet(tmp_path_factory.mktemp("replicas"), postgres.new_database()) as running:
        servers = [running.server() for _ in range(2)]
        consortium = running.consortium()
        [consortium.other_url] = set(running.urls.values()) - {consortium.url}
        yield consortium
        assert [server.logged("a request failed") for server in servers] == [[], []]


@pytest.fixture
def replicas(two_servers, tmp_path):
    """The admin and all owners talk to the replica at `url`. The second is at `other_url`."""
    return as_new(two_servers, tmp_path)


@pytest.fixture
def manager(replicas):
    return replicas.join("acme")


@pytest.fixture
def analyst(replicas, manager):
    return colleague(replicas, manager, "analyst")


def on_other(replicas, http):
    """Send this client's next requests to the second replica, as a load balancer might."""
    http.base_url = replicas.other_url
    return http


def is_signed_out(visitor):
    return visitor.get("/samples").headers.get("location", "").startswith("/console/sign-in")


def together(requests):
    """Send all requests at the same moment, and return their statuses."""
    start = Barrier(len(requests))

    def send(request):
        http, path, body = request
        http.get("/healthz")  # The handshake must not spread them out.
        start.wait()
        return http.post(path, json=body).status_code

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(send, requests))


def test_a_sign_in_form_from_one_replica_is_taken_by_the_other(replicas, manager):
    visitor = Visitor(replicas)
    on_other(replicas, visitor.http)
    assert visitor.post("/sign-in", token=manager.credentials.token).status_code == 303
    visitor.http.base_url = replicas.url
    assert visitor.get("/samples").status_code == 200


def test_a_session_and_its_forms_work_on_the_other_replica(replicas, manager):
    pipeline = manager.team.new_token("sandbox")
    visitor = Visitor(replicas, manager)
    on_other(replicas, visitor.http)
    assert csrf_in(visitor.get("/tokens")) == visitor.csrf
    assert visitor.post("/tokens/end", id=pipeline.id, csrf="0" * 64).status_code == 403
    assert visitor.post("/tokens/end", id=pipeline.id).status_code == 303

    visitor.http.base_url = replicas.url
    assert f"Ended token {pipeline.id}" in visitor.get("/tokens").text
    assert pipeline.id not in [token.id for token in manager.tokens()]


def test_signing_out_on_one_replica_ends_a_copy_of_the_cookie_on_the_other(replicas, manager):
    visitor, copy = Visitor(replicas, manager), Visitor(replicas)
    on_other(replicas, copy.http).cookies = visitor.http.cookies
    assert copy.get("/samples").status_code == 200
    visitor.post("/sign-out")
    time.sleep(DOCUMENTED_SECONDS)
    assert is_signed_out(copy)


def end_token(replicas, manager, analyst):
    manager.end_token(next(token.id for token in analyst.tokens() if token.current))


def remove_user(replicas, manager, analyst):
    manager.team.remove_user("analyst")


def lower_scope(replicas, manager, analyst):
    manager.team.change_user("analyst", scope="classify")


def let_expire(replicas, manager, analyst):
    manager.team.change_user("analyst", days=1e-9)


def rotate_token(replicas, manager, analyst):
    analyst.rotate_token()


def revoke_account(replicas, manager, analyst):
    replicas.admin.post("/admin/revocations", {"name": "acme", "withdraw": True})


@pytest.mark.parametrize(
    ("end", "status"),
    [
        (end_token, 401),
        (remove_user, 401),
        (lower_scope, 403),
        (let_expire, 401),
        (rotate_token, 401),
        (revoke_account, 401),
    ],
)
def test_on_the_other_replica_writing_ends_at_once_and_reading_within_a_second(
    replicas, manager, analyst, end, status
):
    tensor = analyst.encode(*replicas.listings([0], range(1)))
    visitor, http = Visitor(replicas, analyst), on_other(replicas, replicas.http(analyst))
    on_other(replicas, visitor.http)
    assert (http.get("/samples").status_code, visitor.get("/samples").status_code) == (200, 200)
    end(replicas, manager, analyst)

    # An upload just after a revocation's withdrawal would stay, and train.
    assert http.post("/samples", content=tensor).status_code == status
    assert not any(account.samples for account in replicas.admin.accounts())

    time.sleep(DOCUMENTED_SECONDS)
    assert http.get("/samples").status_code == status
    assert is_signed_out(visitor) if status == 401 else visitor.get("/samples").status_code == 403


def test_a_slow_request_does_not_outlive_its_token(replicas, manager, analyst):
    trust = trusting(replicas.home.ca_certificate.read_text())
    body = b'{"ids": ["%s"]}' % (b"0" * 32)
    headers = {
        "Authorization": f"Bearer {analyst.credentials.token}",
        "Content-Type": "application/json",
        "Content-Length": len(body),
        "Expect": "100-continue",
    }
    with closing(HTTPSConnection(urlsplit(replicas.other_url).netloc, context=trust)) as slow:
        slow.request("POST", "/changes/lookup", headers=headers)
        assert slow.sock.recv(1024).startswith(b"HTTP/1.1 100 ")  # Its token has been accepted.
        manager.team.remove_user("analyst")
        time.sleep(DOCUMENTED_SECONDS)
        slow.send(body)
        assert slow.getresponse().status == 401


def test_a_rotation_begun_on_one_replica_is_completed_on_the_other(replicas, manager):
    old = replicas.http(manager)
    new = http_with(replicas, old.post("/account/token").json()["token"])
    assert old.get("/account").status_code == 200
    assert on_other(replicas, new).get("/account").status_code == 200
    time.sleep(DOCUMENTED_SECONDS)
    assert old.get("/account").status_code == 401


def test_an_invitation_that_both_replicas_get_together_is_spent_once(replicas, manager):
    clients = [replicas.http(), on_other(replicas, replicas.http())]
    for number in range(5):
        # An invitation for one more machine, since no clash of names could stop its second use.
        request = {"name": "acme", "add_machine": True}
        line = replicas.admin.post("/admin/invitations", request)["invitation"]
        body = {"secret": Invitation.parse(line).secret}
        assert sorted(together([(http, "/join", body) for http in clients])) == [200, 401]
        assert len(manager.tokens()) == number + 2


def test_the_daily_limit_of_notes_holds_across_replicas(replicas):
    asker = replicas.join("asker")
    for number in range(NOTES_A_DAY - 3):
        asker.notes.ask(f"Early note {number}", family="Emotet")
    clients = [replicas.http(asker) for _ in range(8)]
    for http in clients[::2]:
        on_other(replicas, http)
    notes = [{"text": f"Late note {number}", "family": "Emotet"} for number in range(8)]
    statuses = together([(http, "/notes/sent", notes.pop()) for http in clients])
    assert sorted(statuses) == [200] * 3 + [403] * 5
    assert len(asker.notes.sent()) == NOTES_A_DAY
