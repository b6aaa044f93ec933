"""`owner changes`, against a real server."""

import pytest

from tests.support.consortium import family_name, json_lines

NEW = family_name(4)


class Story:
    """A hunter holds unknown samples of a family that the teacher is about to teach."""

    def __init__(self, consortium):
        self.consortium = consortium
        self.teacher, self.hunter = consortium.join("teacher"), consortium.join("hunter")
        self.teacher.upload(consortium.listings([0, 2]), family_from_dir=True)
        consortium.retrain()
        self.files = consortium.listings([4], range(3))
        results = self.hunter.upload(self.files + consortium.listings([0], [0]))
        assert [r.verdict.family for r in results] == [None, None, None, family_name(0)]
        self.ids = sorted(result.id for result in results[:3])

    def teach(self, **options):
        self.teacher.upload(self.consortium.listings([4]), family_from_dir=True, **options)
        self.consortium.retrain()

    def news(self, *cursor, **options):
        return self.hunter.changes(*cursor, **options).counts


@pytest.fixture
def story(sqlite_consortium):
    return Story(sqlite_consortium)


@pytest.fixture
def story_on_both(consortium):
    return Story(consortium)


def test_a_newly_taught_family_is_reported_once_right_after_the_retraining(story_on_both):
    story = story_on_both
    assert story.news() == {}
    story.teach()

    found = story.hunter.changes()

    assert sorted(change.id for change in found) == story.ids
    assert sorted(change.paths[0] for change in found) == list(map(str, story.files))
    assert (found.counts, found.waiting) == ({("unknown", NEW): 3}, 0)
    assert story.news() == {}


def test_the_command_prints_a_summary_and_verdict_lines_with_previous(story):
    story.teach()
    run = story.consortium.owner_command

    lines = json_lines(run(story.hunter, "changes", "--json", "--peek"))
    printed = run(story.hunter, "changes").stdout

    classified = {r.path: r.to_json() for r in story.hunter.classify_many(story.files)}
    assert [line["previous"] for line in lines] == [None] * 3
    for line in lines:
        assert line.items() >= classified[line["path"]].items()
    assert f"{story.files[0]}: unknown -> {NEW}\n" in printed
    assert printed.endswith(f"3 that were unknown are now {NEW}.\n")
    assert story.news() == {}
