"""`owner list` shows verdicts, and filters."""

from datetime import UTC, datetime, timedelta

import pytest

from malkin_core.errors import InputError
from malkin_core.wire.filters import SampleFilter
from malkin_server.store import sample_lists
from tests.support.consortium import json_lines
from tests.support.hunting import NEW, OLD, Hunt


def test_filters_choose_the_same_samples_by_any_index(consortium, monkeypatch):
    hunt = Hunt(consortium)
    hunter, (first, *others), old = hunt.hunter, hunt.ids, hunt.old_id
    assert [sample.id for sample in hunter.samples(verdict=OLD)] == [old]
    assert len(hunter.samples(verdict="unknown")) == 3
    hunt.teach()
    hunter.relabel(first, NEW, tlp="green")
    hunt.change_family("rename", NEW, "Emotet")
    uploaded = sorted(sample.uploaded_at for sample in hunter.samples())
    tomorrow = datetime.now(UTC).date() + timedelta(days=1)
    cases = [
        ({"verdict": "EMOTET"}, hunt.ids),
        ({"verdict": NEW}, hunt.ids),
        ({"verdict": "unknown"}, []),
        ({"verdict": "Nothing"}, []),
        ({"family": "emotet"}, [first]),
        ({"family": NEW, "verdict": OLD}, []),
        ({"family": "unknown"}, [*others, old]),
        ({"tlp": "amber", "verdict": "Emotet"}, others),
        ({"since": uploaded[0], "until": uploaded[-1]}, [*hunt.ids, old]),
        ({"until": uploaded[-1][:10], "tlp": "green"}, [first]),
        ({"targets": [first, old], "verdict": "Emotet"}, [first]),
        ({"since": tomorrow}, []),
        ({"until": "2020-01-01"}, []),
    ]
    for few in (sample_lists.FEW, 0):
        monkeypatch.setattr(sample_lists, "FEW", few)
        for chosen, ids in cases:
            assert {sample.id for sample in hunter.samples(**chosen)} == set(ids), chosen
    pages = [hunter.connection.get("/samples", verdict=NEW, limit=1, after=id_) for id_ in hunt.ids]
    assert [sample["id"] for page in pages for sample in page] == others


def test_named_samples_are_listed_without_the_others_or_a_red_id(sqlite_consortium, monkeypatch):
    owner = sqlite_consortium.join("owner")
    red, *files = sqlite_consortium.listings([0], range(4))
    ids = [owner.upload(red, tlp="red")[0].id, owner.upload(files)[0].id]
    pages, send = [], owner.connection.send

    def noting(method, path, **options):
        pages.extend([options["params"]] if path == "/samples" else [])
        return send(method, path, **options)

    monkeypatch.setattr(owner.connection, "send", noting)
    assert {sample.id for sample in owner.samples([red, files[0]])} == set(ids)
    assert [(page["limit"], int(page["after"], 16) + 1) for page in pages] == [(1, int(ids[1], 16))]


def test_the_command_shows_verdicts_and_filters(sqlite_consortium):
    hunt = Hunt(sqlite_consortium)
    run = sqlite_consortium.owner_command

    header, row = run(hunt.hunter, "list", "--verdict", OLD, "--tlp", "AMBER").stdout.splitlines()
    lines = json_lines(run(hunt.hunter, "list", "--json", "--since", "2020-01-01"))

    assert row[header.index("VERDICT") :].startswith(OLD)
    assert sorted(line["verdict"] for line in lines) == [OLD, "unknown", "unknown", "unknown"]


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ({"since": "yesterday"}, "not a date"),
        ({"until": "2026-03-01T25:00"}, "not a date"),
        ({"since": "2026-03-02", "until": "2026-03-01"}, "later than"),
        ({"family": "a" * 64}, "hash"),
    ],
)
def test_a_bad_filter_is_refused(chosen, cause):
    with pytest.raises(InputError, match=cause):
        SampleFilter(**chosen)


def test_a_day_is_whole_and_a_time_may_name_its_zone():
    start, end = SampleFilter(since="2026-03-01T02:00+02:00", until="2026-03-01").period
    assert (start, end - start) == (datetime(2026, 3, 1, tzinfo=UTC).timestamp(), 86400)
