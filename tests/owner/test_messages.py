"""What the commands say when people make everyday mistakes."""

import time
from datetime import datetime

import pytest

from malkin_core.errors import ExitCode
from malkin_owner.commands import verdicts
from malkin_owner.results import Result
from tests.support.consortium import family_name, json_lines, threaded_consortium

ALDER, CEDAR = family_name(0), family_name(2)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """A model of two families, an alias, and a `muddler` who calls one Alder file Cedar."""
    with threaded_consortium(tmp_path_factory.mktemp("messages")) as world:
        world.teacher, world.muddler = world.join("teacher"), world.join("muddler")
        world.teacher.upload(world.listings([0, 2], range(25)), family_from_dir=True)
        world.muddler.upload(world.listings([0], [0]), family=CEDAR)
        world.admin_command("family", "alias", "Alnus", ALDER, "--new").check_returncode()
        world.retrain()
        yield world


@pytest.mark.parametrize(("label", "is_doubted"), [(CEDAR, True), ("alnus", False)])
def test_an_upload_sums_up_its_verdicts_and_tells_of_labels_that_differ(world, label, is_doubted):
    owner, files = world.join(f"sender-{label}"), world.listings([0], range(3, 6))
    owner.upload(files[0])
    owner.relabel(files[0], label)

    said = world.owner_command(owner, "upload", *files, "--family", label).stderr

    assert "1 already stored, 2 stored\n" in said
    assert f"Verdicts: {ALDER} (3)\n" in said
    assert ("The model names another family for 3 of these" in said) == is_doubted


def test_a_red_samples_label_is_not_looked_up(world, monkeypatch):
    world.teacher.set_portable(True)
    world.work(quiet_seconds=0)
    owner = world.join("secretive")
    owner.pull_models()
    results = owner.upload(world.listings([0], range(3, 9)), family="Secret", tlp="red")
    assert ALDER in [result.verdict.family for result in results]
    monkeypatch.setattr(owner.session.connection, "post", None)
    assert verdicts._called_otherwise(owner, results) == []


def test_an_upload_of_many_families_names_only_the_commonest(capsys):
    verdicts._sum_up([Result("a", id="1", label=f"F{n}") for n in range(500)], True, True)
    assert "F19 (1), and 480 more\n" in capsys.readouterr().err


def test_list_takes_the_paths_that_the_other_commands_take(world):
    folder = world.listings([2], [0])[0].parent
    listed = json_lines(world.owner_command(world.teacher, "list", folder, "--json"))
    assert [sample["family"] for sample in listed] == [CEDAR] * 25


@pytest.mark.parametrize(("target", "cause"), [("7dd939d3", "whole id"), (None, "not the folder")])
def test_similar_names_what_it_cannot_use(world, target, cause):
    target = target or str(world.listings([2], [0])[0].parent)
    finished = world.owner_command(world.teacher, "similar", target)
    assert finished.returncode == ExitCode.BAD_INPUT
    assert target in finished.stderr
    assert cause in finished.stderr


def test_withdrawing_again_says_that_there_was_nothing(world):
    owner, file = world.join("twice"), world.listings([4], [0])[0]
    owner.upload(file)
    owner.withdraw(file)
    assert "There was nothing to withdraw" in world.owner_command(owner, "withdraw", file).stdout


def test_an_alias_is_not_taken_for_a_misspelling_nor_an_answer_for_no_news(world):
    asker = world.join("asker")
    asked = world.owner_command(asker, "ask", "alnus", "hello", "--json")
    assert asked.stderr == ""
    world.teacher.notes.answer(json_lines(asked)[0]["id"], "yes")
    listed = world.owner_command(asker, "notes")
    assert ("new answer from teacher\n" in listed.stdout, listed.stderr) == (True, "")


def test_a_set_aside_label_trains_as_nothing_and_is_no_ruling(world):
    rows = [line.split() for line in world.admin_command("conflicts").stdout.splitlines()]
    assert ["muddler", CEDAR, "-", "yes"] in [row[1:] for row in rows]
    advice = world.owner_command(world.muddler, "disputes").stderr
    assert ("ask the admin" in advice, "ruling" in advice) == (True, False)


def test_both_invite_commands_call_the_validity_valid_days(world):
    world.admin_command("invite", "late", "--valid-days", "2").check_returncode()
    [invitation] = world.admin.get("/admin/invitations")
    days = (datetime.fromisoformat(invitation["expires_at"]).timestamp() - time.time()) / 86400
    assert round(days) == 2
    ended = world.admin_command("cancel-invitation", invitation["id"], "--json")
    assert json_lines(ended) == [{"cancelled": invitation["id"]}]


def test_the_commands_that_end_or_limit_access_take_json(world):
    owner = world.join("leaver")
    owner.team.invite("colleague")
    [invitation] = owner.team.invitations()
    for label in "ab":
        owner.team.new_token(label)
    first, second = (token.id for token in owner.tokens() if not token.current)

    printed = [
        world.owner_command(owner, "cancel-invitation", invitation.id, "--json"),
        world.owner_command(owner, "end-token", first, "--json"),
        world.admin_command("end-token", second, "--json"),
        world.admin_command("limit", "leaver", "--quota", "5", "--json"),
        world.admin_command("revoke", "leaver", "--json"),
    ]

    assert [json_lines(finished)[0] for finished in printed] == [
        {"cancelled": invitation.id},
        {"ended": first},
        {"ended": second},
        {"name": "leaver", "quota": 5, "rate_limit": None},
        {"revoked": "leaver", "withdrawn": False},
    ]
