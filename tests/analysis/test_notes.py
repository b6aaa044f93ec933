"""Notes reach the holders of samples, and their askers learn nothing short of an answer."""

import re
from contextlib import closing, suppress

import pytest
import sqlalchemy as sa
from hypothesis import given
from hypothesis import strategies as st

from malkin_core.errors import ConflictError, ForbiddenError, InputError, NotFoundError, QuotaError
from malkin_core.wire.notes import KEPT_DAYS, NOTES_A_DAY, OPEN_DAYS, NoteCounts
from malkin_owner import Client
from malkin_owner.commands import agreeing
from malkin_server.actions.notes import _one_line
from malkin_server.analysis.references import References
from malkin_server.runtime.backups import back_up, restore
from malkin_server.runtime.home import ServerHome
from malkin_server.runtime.opening import open_database
from malkin_server.store import accounts, inbox, notes, schema
from tests.console.test_pages import store
from tests.support.consortium import json_lines, store_red
from tests.support.teams import colleague


def members(consortium, family="Emotet", tlp="green", count=1):
    """Return an asker, a holder, and the files that the holder has uploaded."""
    asker, holder = consortium.join("asker"), consortium.join("holder")
    paths = consortium.listings([0], range(count))
    holder.upload(paths, family=family, tlp=tlp)
    return asker, holder, paths


def reference_to(asker, path):
    return next(one.reference for one in asker.similar(path) if not one.own)


def texts(holder, **filters):
    return [note.text for note in holder.notes.received(**filters)]


def stored_notes(consortium):
    with consortium.database.read() as connection:
        return connection.execute(schema.notes.select()).all()


def let_days_pass(consortium, days):
    table = schema.notes
    with consortium.database.write() as connection:
        connection.execute(table.update().values(asked_at=table.c.asked_at - days * 86400))


def test_an_answer_names_its_holder_to_the_asker_alone(consortium):
    asker, holder, [path] = members(consortium)
    silent = consortium.join("silent")
    silent.upload(path, family="EMOTET")
    sent = asker.notes.ask("Call us", family="emotet")

    [received] = holder.notes.received()
    assert (received.asker, received.text, received.state) == ("asker", "Call us", "waiting")
    assert [sample.id for sample in received.samples] == holder.find(path)
    assert holder.notes.counts() == NoteCounts(waiting=1, new_answers=0)
    before = silent.notes.received()
    assert [sample.tlp for sample in before[0].samples] == ["amber"]

    holder.notes.answer(sent.id, "Gladly")

    assert silent.notes.received() == before
    assert (holder.notes.counts(), asker.notes.counts()) == (NoteCounts(0, 0), NoteCounts(0, 1))
    [answer] = asker.notes.sent()[0].answers
    assert (answer.holder, answer.text, answer.new) == ("holder", "Gladly", True)
    assert asker.notes.counts() == NoteCounts(0, 0)


def test_a_colleague_cannot_read_an_answer_away(sqlite_consortium):
    asker, holder, _ = members(sqlite_consortium)
    ann = colleague(sqlite_consortium, asker, "ann")
    holder.notes.answer(ann.notes.ask("Call us", family="Emotet").id, "Gladly")
    [answer] = asker.notes.sent()[0].answers
    assert (answer.text, answer.new, asker.notes.counts().new_answers) == ("Gladly", False, 0)
    assert ann.notes.counts().new_answers == 1
    assert ann.notes.sent()[0].answers[0].new
    assert ann.notes.counts().new_answers == 0


def test_notes_name_their_user_and_need_the_scope_upload(sqlite_consortium, tmp_path):
    asker, holder, _ = members(sqlite_consortium)
    with (
        Client.join(asker.team.invite("ann").invitation, tmp_path / "ann") as ann,
        Client.join(holder.team.invite("bob").invitation, tmp_path / "bob") as bob,
        Client.join(
            holder.team.invite("bot", scope="classify").invitation, tmp_path / "bot"
        ) as bot,
    ):
        answered = bob.notes.answer(ann.notes.ask("hello", family="Emotet").id, "yes")
        with pytest.raises(ForbiddenError):
            bot.notes.received()
    assert (answered.asker, answered.user) == ("asker", "ann")
    assert [(one.holder, one.user) for one in asker.notes.sent()[0].answers] == [("holder", "bob")]


def test_a_note_about_a_neighbour_reaches_it_only_while_it_is_green(consortium):
    asker, holder, paths = members(consortium, count=2)
    bystander = consortium.join("bystander")
    bystander.upload(paths[0], family="Emotet")
    reference = reference_to(asker, paths[0])
    sent = asker.notes.ask("first", reference=reference)
    assert [sample.id for sample in holder.notes.samples(sent.id)] == holder.find(paths[0])
    assert bystander.notes.received() == []

    holder.set_tlp(paths[0], "amber")
    asker.notes.ask("while amber", reference=reference)
    assert holder.notes.received() == []
    with pytest.raises(NotFoundError):
        holder.notes.answer(sent.id, "no")
    holder.set_tlp(paths[0], "green")
    assert texts(holder) == ["first"]

    holder.withdraw(paths[0])
    asker.notes.ask("once withdrawn", reference=reference)
    assert holder.notes.received() == []
    assert [note.sample for note in stored_notes(consortium)] == [None] * 3


def test_silence_looks_the_same_whoever_holds_what_and_whatever_they_do(sqlite_consortium):
    consortium = sqlite_consortium
    holders = [consortium.join(name) for name in ("one", "two")]
    [path] = consortium.listings([0], range(1))
    holders[0].upload(path, family="Other", tlp="green")
    askers = [consortium.join(f"asker{number}") for number in range(4)]
    references = [reference_to(asker, path) for asker in askers]

    def seen_by(number, react):
        http, answers = consortium.http(askers[number]), []
        for about in ({"family": "Emotet"}, {"reference": references[number]}):
            for text in ("a", "a", "b"):
                answers.append(http.post("/notes/sent", json={"text": text, **about}))
                for holder in holders:
                    for note in holder.notes.received():
                        react(holder, note.id)
        for page in ("sent", "sent?search=one", "counts", "received", "mutes"):
            answers.append(http.get(f"/notes/{page}"))
        answers.append(http.post(f"/notes/received/{answers[0].json()['id']}/dismiss"))
        volatile = rf"[0-9a-f]{{16}}|\d{{4}}-[\d:T-]+Z|asker{number}"
        return [(one.status_code, re.sub(volatile, "*", one.text)) for one in answers]

    holders[0].relabel(path, "Emotet")
    one_reads = seen_by(0, lambda holder, id_: holder.notes.samples(id_))
    holders[1].upload(path, family="Emotet")
    many_dismiss = seen_by(1, lambda holder, id_: holder.notes.dismiss(id_))
    many_mute = seen_by(2, lambda holder, id_: holder.notes.mute(id_))
    for holder in holders:
        holder.withdraw_all()
    nobody = seen_by(3, None)

    assert one_reads == many_dismiss == many_mute == nobody
    assert [status for status, _ in nobody] == [200] * 11 + [404]


def test_references_link_nothing_and_work_for_one_account(sqlite_consortium):
    asker, holder, [path] = members(sqlite_consortium)
    first, second = reference_to(asker, path), reference_to(asker, path)
    assert first != second
    assert asker.notes.ask("hi", reference=first).id != asker.notes.ask("hi", reference=second).id
    for client, reference in ((holder, first), (asker, first[:-4]), (asker, "ref_é"), (asker, "")):
        with pytest.raises(InputError, match="no reference that your account"):
            client.notes.ask("hi", reference=reference)


@given(st.integers(1, 2**63 - 1), st.binary(min_size=16, max_size=16))
def test_every_reference_reads_back_and_has_one_length(number, sample_id):
    references = References(b"secret", 7)
    reference = references.make(number, sample_id.hex())
    assert references.read(reference) == (number, sample_id.hex()[:8])
    assert re.fullmatch(r"ref_[\w-]{44}", reference)


def test_a_note_about_a_family_follows_merges_and_labels(consortium):
    asker, holder, [path] = members(consortium, family="Heodo", tlp="amber")
    red = consortium.join("red")
    store_red(red, path, family="Emotet")
    asker.upload(path, family="Emotet")
    asker.notes.ask("hello", family="Emotet")
    assert texts(holder) == texts(red) == texts(asker) == []
    consortium.admin.post("/admin/families/merge", {"source": "Heodo", "target": "Emotet"})
    assert (texts(holder), texts(red)) == (["hello"], [])
    holder.relabel(path, "Zeus")
    assert texts(holder) == []


def test_an_answer_is_given_once_and_outlasts_a_withdrawal(sqlite_consortium):
    asker, holder, [path] = members(sqlite_consortium)
    sent = asker.notes.ask("hello", family="Emotet")
    holder.notes.dismiss(sent.id)
    assert (texts(holder, state="waiting"), texts(holder, state="dismissed")) == ([], ["hello"])
    assert holder.notes.answer(sent.id, "yes") == holder.notes.answer(sent.id, "yes")
    with pytest.raises(ConflictError, match="already answered"):
        holder.notes.answer(sent.id, "and more")
    holder.withdraw(path)
    assert [answer.text for answer in asker.notes.sent()[0].answers] == ["yes"]
    assert [(note.answer, note.samples) for note in holder.notes.received()] == [("yes", [])]


def test_muting_hides_one_askers_notes_until_it_is_undone(consortium):
    asker, holder, _ = members(consortium)
    first = asker.notes.ask("first", family="Emotet")
    holder.notes.mute(first.id)
    assert holder.notes.mute(first.id).asker == "asker"
    asker.notes.ask("second", family="Emotet")
    consortium.join("other").notes.ask("welcome", family="Emotet")
    assert (texts(holder), holder.notes.counts().waiting) == (["welcome"], 1)
    with pytest.raises(NotFoundError, match="not muted"):
        holder.notes.unmute("other")
    holder.notes.unmute("ASKER")
    assert texts(holder) == ["welcome", "second", "first"]


def test_a_revoked_accounts_notes_and_answers_are_hidden(sqlite_consortium):
    asker, holder, [path] = members(sqlite_consortium)
    asker.upload(path, family="Emotet")
    asker.notes.answer(holder.notes.ask("anyone?", family="Emotet").id, "we do")
    asker.notes.ask("hello", family="Emotet")
    assert holder.notes.counts() == NoteCounts(1, 1)
    sqlite_consortium.admin.post("/admin/revocations", {"name": "asker"})
    assert holder.notes.counts() == NoteCounts(0, 0)
    assert (holder.notes.received(), holder.notes.sent()[0].answers) == ([], [])


def test_the_limit_is_in_the_database_and_counts_retracted_notes(consortium):
    asker = consortium.join("asker")
    with consortium.database.write() as connection:  # As another replica would.
        account = accounts.named(connection, "asker")
        for number in range(NOTES_A_DAY - 1):
            notes.leave(connection, account.id, "asker", "Emotet", "hello", str(number))
    last = asker.notes.ask("last", family="Emotet")
    assert asker.notes.ask("last", family="EMOTET") == last
    asker.notes.retract(last.id)
    with pytest.raises(QuotaError, match="20 notes in 24 hours"):
        asker.notes.ask("one more", family="Emotet")
    let_days_pass(consortium, 1)
    assert asker.notes.ask("one more", family="Emotet").text == "one more"


def test_only_its_asker_can_retract_a_note(sqlite_consortium):
    asker, holder, _ = members(sqlite_consortium)
    sent = asker.notes.ask("a secret", family="Emotet")
    with pytest.raises(NotFoundError):
        holder.notes.retract(sent.id)
    asker.notes.retract(sent.id)
    assert holder.notes.received() == asker.notes.sent() == []
    assert [(one.text, one.family) for one in stored_notes(sqlite_consortium)] == [(None, None)]


def test_a_note_closes_and_is_later_erased(consortium):
    asker, holder, _ = members(consortium)
    holder.notes.answer(asker.notes.ask("answered", family="Emotet").id, "yes")
    late = asker.notes.ask("late", family="Emotet")
    let_days_pass(consortium, OPEN_DAYS)
    notes.erase_old(consortium.database)
    assert holder.notes.received() == []
    with pytest.raises(NotFoundError):
        holder.notes.answer(late.id, "too late")
    assert [len(note.answers) for note in asker.notes.sent()] == [0, 1]
    let_days_pass(consortium, KEPT_DAYS - OPEN_DAYS)
    assert asker.notes.sent() == []
    notes.erase_old(consortium.database)
    assert stored_notes(consortium) == []


def test_lists_are_searched_and_paged(consortium):
    asker, holder, paths = members(consortium, count=7)
    ids = [
        asker.notes.ask(text, family="Emotet").id for text in ("100% Sure", "100 or so", "third")
    ]
    holder.notes.answer(ids[2], "Ring twice")
    assert texts(holder, search="0% s") == ["100% Sure"]
    assert len(texts(holder, search="ASKER")) == len(texts(holder, search="emot")) == 3
    for words in ("twice", "Holder"):
        assert [note.id for note in asker.notes.sent(search=words)] == ids[2:]
    for client, route in ((asker, "/notes/sent"), (holder, "/notes/received")):
        assert [n["id"] for n in client.connection.get(route, limit=1, after=ids[2])] == ids[1:2]
        assert consortium.http(client).get(route, params={"search": "\0"}).status_code == 422
    note, every = holder.notes.received()[0], holder.notes.samples(ids[0])
    assert (note.samples, note.more_samples, len(every)) == (every[:5], True, len(paths))
    rest = holder.connection.get(f"/notes/received/{ids[0]}/samples", after=every[4].id)
    assert [sample["id"] for sample in rest] == [sample.id for sample in every[5:]]


def test_bad_notes_name_their_fault(sqlite_consortium):
    asker = sqlite_consortium.join("asker")
    for text, about, cause in (
        ("\x1b[2J", {"family": "Emotet"}, r"U\+001B"),
        ("moc.\u202eexample", {"family": "Emotet"}, r"U\+202E"),
        (" \n", {"family": "Emotet"}, "not 0"),
        ("x" * 501, {"family": "Emotet"}, "not 501"),
        ("hello", {"family": "unknown"}, "either"),
        ("hello", {"family": "Emotet", "reference": "ref_"}, "either"),
        ("hello", {"family": "ab" * 32}, "hash"),
    ):
        with pytest.raises(InputError, match=cause):
            asker.notes.ask(text, **about)
    assert asker.notes.ask("a\r\nb\u2028می\u200cشود", family="Emotet").text == "a b می\u200cشود"


@given(st.text(st.characters(max_codepoint=0x2070), max_size=4))
def test_any_text_that_is_taken_is_one_printable_line(text):
    with suppress(InputError):
        assert re.sub("[\u200c\u200d]", "", _one_line(text)).isprintable()


def test_the_audit_log_has_no_text_and_no_silent_holder(sqlite_consortium):
    asker, holder, _ = members(sqlite_consortium)
    first, second = (asker.notes.ask(text, family="Emotet").id for text in "ab")
    holder.notes.answer(first, "yes")
    holder.notes.dismiss(second)
    holder.notes.mute(second)
    log = sqlite_consortium.admin.get("/admin/audit", limit=3)
    assert [(entry["actor"], entry["action"], entry["detail"]) for entry in log] == [
        ("holder", "answer-note", {"id": first}),
        ("asker", "leave-note", {"id": second}),
        ("asker", "leave-note", {"id": first}),
    ]


def test_a_page_of_notes_takes_no_query_for_each_note(consortium):
    asker, holder = consortium.join("asker"), consortium.join("holder")
    store(consortium, holder, ["Zeus", "Zbot"] * 7 + ["Gatak"] * 5 + ["Emotet"])
    consortium.admin.post("/admin/families/merge", {"source": "Zbot", "target": "Zeus"})
    for family in ("Zeus", "Zbot", "Gatak", "Emotet"):
        asker.notes.ask("hello", family=family)

    with consortium.database.read() as connection:
        own, queries = accounts.named(connection, "holder").id, []
        sa.event.listen(connection, "before_cursor_execute", lambda *query: queries.append(query))
        found = inbox.page(connection, own, None, "", 10, None)
        assert len(queries) == 4
        assert [note.more_samples for note in found] == [False, False, True, True]
        for note in found:
            assert note.samples == inbox.sample_page(connection, own, note.id, 5, None)


def test_notes_answers_and_mutes_survive_a_backup(consortium, database_url, tmp_path):
    asker, holder, [path] = members(consortium)
    holder.notes.answer(asker.notes.ask("hello", reference=reference_to(asker, path)).id, "yes")
    holder.notes.mute(consortium.join("pest").notes.ask("buy", family="Emotet").id)
    restored = ServerHome(tmp_path / "restored")
    back_up(consortium.home, database_url, tmp_path / "backup.zip")
    restore(restored, None, tmp_path / "backup.zip")
    with closing(open_database(restored.database_url(None))) as database, database.read() as read:
        [note] = inbox.page(read, accounts.named(read, "holder").id, None, "", 10, None)
    assert [note] == holder.notes.received()


def test_the_commands_from_a_neighbour_to_its_answer(sqlite_consortium):
    asker, holder, [path] = members(sqlite_consortium)
    run = sqlite_consortium.owner_command
    [reference] = re.findall(r"ref_\S+", run(asker, "similar", path).stdout)
    [sent] = json_lines(run(asker, "ask", reference, "Ring\nu\u200cs", "--json"))
    listed = run(holder, "notes").stdout
    assert all(part in listed for part in (sent["id"], "from asker", "> Ring u\u200cs", str(path)))
    assert "asker now knows" in run(holder, "notes", "answer", sent["id"], "Will do").stdout
    assert "No model names Emotte" in run(asker, "ask", "Emotte", "hello").stderr
    [line] = json_lines(run(asker, "notes", "--json"))
    assert (line["direction"], line["answers"][0]["text"]) == ("sent", "Will do")


def test_only_a_terminal_is_told_of_notes(sqlite_consortium, monkeypatch, capsys):
    asker, holder, _ = members(sqlite_consortium)
    asker.notes.ask("hello", family="Emotet")
    monkeypatch.setenv("MALKIN_OWNER_HOME", str(holder.home.path))
    agreeing.sending_client().close()
    assert "Notes" not in capsys.readouterr().err
    for stream in ("stdin", "stderr"):
        monkeypatch.setattr(f"sys.{stream}.isatty", lambda: True)
    agreeing.sending_client().close()
    assert "Notes waiting: 1." in capsys.readouterr().err
