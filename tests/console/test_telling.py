"""The console tells the truth about jobs and models, and says what waits."""

import html
import re
from dataclasses import replace

import pytest

from malkin_core.codecs.codec import starter_codec
from malkin_core.kinds import Kind
from malkin_server.console import background, marks
from malkin_server.store import jobs
from malkin_worker.jobs import stages
from tests.console.test_families import confirm
from tests.console.test_pages import store
from tests.console.visiting import Visitor
from tests.support.consortium import threaded_consortium
from tests.support.old_store import first_release_store


@pytest.fixture
def served(sqlite_consortium):
    """One owner with two families, and a first model."""
    ours = sqlite_consortium
    ours.acme, ours.visitor = ours.join("acme"), Visitor(ours, "admin")
    ours.uploaded = ours.acme.upload(ours.listings([0, 1], range(8)), family_from_dir=True)
    ours.retrain()
    return ours


def words(text):
    return " ".join(html.unescape(re.sub("<[^>]+>", "", text)).split())


def notice_after(visitor, answer):
    assert answer.status_code == 303, words(answer.text)
    page = visitor.http.get(answer.headers["location"]).text
    return words(re.search(r'class="notice busy"[^>]*>(.*)', page)[1])


def test_the_first_model_is_announced_in_plain_words(served):
    text = words(served.visitor.page("/training", live=True))
    assert "Model 1 (x86) was promoted. It is the first model." in text


def test_the_overview_says_what_waits(served):
    assert "Nothing so far" in served.visitor.page("/")
    served.acme.upload(served.listings([2], range(8)), family_from_dir=True)
    served.retrain()
    served.admin.tell("POST", "/admin/models/1/serve")
    text = words(served.visitor.page("/"))
    assert "automatic training is paused" in text
    assert "has yet to learn 1 x86 family" in text

    served.acme.withdraw([served.uploaded[0].id])
    assert "1 withdrawal is waiting for a worker" in words(served.visitor.get("/").text)


def test_a_job_says_who_or_what_asked_and_that_it_was_forced(served):
    served.retrain(force=True)
    served.acme.withdraw([served.uploaded[0].id])
    assert "the server, after a withdrawal" in words(served.visitor.get("/training").text)
    served.work()
    text = words(served.visitor.get("/training").text)
    assert re.search("the server, after a withdrawal .* admin Forced retrain Succeeded", text)
    assert "1 job found" in words(served.visitor.get("/training", search="Withdrawal").text)


def test_a_late_cancel_says_which_model_serves(served):
    admin = served.visitor
    ended = served.retrain()
    late = notice_after(admin, admin.post(f"/training/{ended['id']}/cancel"))
    assert "had already succeeded. It had promoted a new x86 model. Model 2 serves x86." in late

    served.admin.post("/admin/retrain", None)
    [job] = served.start_jobs()
    served.run_stages(job.id, *(name for names in stages.STAGES[job.task] for name in names))
    for _click in range(2):
        assert notice_after(admin, admin.post(f"/training/{job.id}/cancel")) == (
            f"Cancelled job {job.id}. It had promoted a new x86 model. Model 3 serves x86."
        )


def test_samples_under_an_old_codec_call_for_a_sync(sqlite_consortium):
    store(sqlite_consortium, sqlite_consortium.join("acme"), ["A", "B"] * 3)
    other = replace(starter_codec(Kind.X86), method="other")
    sqlite_consortium.admin.send("POST", "/admin/codecs", content=other.to_bytes())
    error = sqlite_consortium.retrain(switch_codec=True)["error"]
    assert ("`owner sync`" in error, "upload more" in error) == (True, False)
    [change] = [
        e for e in sqlite_consortium.admin.get("/admin/audit") if e["action"] == "set-codec"
    ]
    assert (change["detail"]["old_id"], change["detail"]["id"]) == (
        starter_codec(Kind.X86).id,
        other.id,
    )


def test_a_model_with_a_withdrawn_sample_is_not_offered_nor_linked_once_deleted(served):
    admin = served.visitor
    served.retrain()
    assert "Roll back" in admin.page("/models")
    served.acme.withdraw([served.uploaded[0].id])
    assert "/serve" not in admin.page("/models") + admin.page("/models/1")

    served.work()
    text = admin.page("/training", live=True)
    assert re.findall(r'href="/console/models/(\d+)"', text) == ["3"]
    assert "Model 1 (x86) was promoted, and has since been deleted" in text
    for path in ("/models/1", "/absent"):
        answer = admin.get(path)
        assert (answer.status_code, 'aria-label="Pages"' in answer.text) == (404, True), path


def test_a_rollback_waits_for_its_confirmation(served):
    served.retrain()
    served.admin.post("/admin/retrain", None)
    preview = served.visitor.post("/models/1/serve")
    assert "pauses automatic training" in preview.text
    assert "job under way stops" in preview.text
    with served.database.read() as connection:
        assert jobs.active(connection)[0].report == {}
    confirm(served.visitor, "/models/1/serve", preview)
    assert [model["version"] for model in served.admin.get("/models") if model["serving"]] == [1]


def test_a_second_click_is_no_error(served):
    admin = served.visitor
    invitation = served.admin.post("/admin/invitations", {"name": "guest"})["id"]
    served.admin.post("/admin/families/merge", {"source": "Synthetic.Birch", "target": "Zeus"})
    split = admin.post("/families/split", alias="Synthetic.Birch")
    for click, second in (
        (lambda: admin.post("/owners/cancel-invitation", id=invitation), "no longer open"),
        (lambda: confirm(admin, "/families/split", split), "nothing more was done"),
    ):
        assert second not in notice_after(admin, click())
        assert second in notice_after(admin, click())


def test_an_owner_over_its_rate_limit_can_sign_out(sqlite_consortium):
    owner = Visitor(sqlite_consortium, sqlite_consortium.join("slow"))
    sqlite_consortium.admin.send("PATCH", "/admin/owners", json={"name": "slow", "rate_limit": 1})
    refused = [owner.get("/samples") for _ in range(2)][-1]
    assert (refused.status_code, "Sign out" in refused.text) == (429, True)
    assert notice_after(owner, owner.post("/sign-out")) == "You have signed out."
    assert sqlite_consortium.admin.get("/admin/audit")[0]["action"] == "sign-out"


def test_a_refused_sign_in_is_logged(sqlite_consortium):
    Visitor(sqlite_consortium).post("/sign-in", token="mlk_wrong")
    text = Visitor(sqlite_consortium, "admin").page("/audit", action="refuse-sign-in")
    assert ("1 entry found" in words(text), "mlk_wrong" in text) == (True, False)


def test_disagreement_says_how_many_labels_were_compared(served):
    served.join("other").upload(served.listings([1, 2], range(20, 26)), family_from_dir=True)
    served.retrain()
    # Only one of its two families has another holder.
    assert "other 12 6 0.0% Not suspect" in words(served.visitor.page("/labels"))


def test_a_family_keeps_its_colour_and_a_stale_map_says_so(sqlite_consortium, monkeypatch):
    def colour_of_rare(text):
        return re.search(r'<g fill="([^"]+)">\s*<use[^>]+><title>Rare', text)[1]

    owner, admin = sqlite_consortium.join("acme"), Visitor(sqlite_consortium, "admin")
    store(sqlite_consortium, owner, ["Rare"] * 2 + ["Common"] * 4)
    before = admin.page("/map")
    monkeypatch.setattr(background, "_REST", 10**6)
    monkeypatch.setattr(background, "_SLOW_SECONDS", 0)
    store(sqlite_consortium, owner, ["Rare"] * 9, seed=1)
    after = admin.page("/map")
    assert colour_of_rare(before) == colour_of_rare(after)
    assert "lacks the latest uploads" not in after

    store(sqlite_consortium, owner, ["Rare"], seed=2)
    assert "lacks the latest uploads" in admin.get("/map").text


def test_hundreds_of_names_rarely_share_a_mark():
    names = [f"Family.{number}" for number in range(300)]
    assert len({(marks.colour(name), marks.shape(name)) for name in names}) > 285


def test_a_job_from_before_the_upgrade_keeps_its_outcome(tmp_path, database_url):
    with first_release_store(tmp_path, database_url) as insert:
        report = {"x86": {"promoted": False, "reason": "too little was stored"}}
        job = {"id": "0" * 16, "task": "retrain", "kinds": ["x86"], "state": "succeeded"}
        insert("jobs", **job, force=False, revisions={}, stages={}, report=report, created_at=1)
    with threaded_consortium(tmp_path, database_url) as upgraded:
        text = words(Visitor(upgraded, "admin").get("/training").text)
    assert "No new x86 model. Too little was stored." in text
