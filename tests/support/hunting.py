"""An owner who holds samples of a family that another is about to teach."""

import secrets

import pytest

from tests.support.consortium import family_name, threaded_consortium

OLD, NEW = family_name(0), family_name(4)


class Hunt:
    """The hunter has three unknown `files` of the new family, and one of an old family."""

    def __init__(self, consortium):
        self.consortium, self.teacher = consortium, consortium.join("teacher")
        self.teacher.upload(consortium.listings([0, 2]), family_from_dir=True, tlp="green")
        consortium.retrain()
        # The teacher's own files, which any model that learns them names.
        self.files = consortium.listings([4], range(3))
        self.add_hunter()

    def add_hunter(self):
        self.hunter = self.consortium.join(f"hunter-{secrets.token_hex(3)}")
        results = self.hunter.upload(self.files + self.consortium.listings([0], [0]))
        assert [result.verdict.family for result in results] == [None, None, None, OLD]
        self.ids = sorted(result.id for result in results[:3])
        self.old_id, self.first_model = results[3].id, results[3].verdict.model

    def teach(self):
        """Train a model that knows the new family."""
        self.teacher.upload(self.consortium.listings([4]), family_from_dir=True, tlp="green")
        self.consortium.retrain()
        self.second_model = self.teacher.classify(self.files[0]).model

    def serve(self, version):
        self.consortium.admin.post(f"/admin/models/{version}/serve")

    def change_family(self, action, source, target):
        request = {"source": source, "target": target}
        self.consortium.admin.post(f"/admin/families/{action}", request)

    def news(self, *cursor, **options):
        return self.hunter.changes(*cursor, **options).counts


@pytest.fixture(scope="module")
def trained_twice(tmp_path_factory):
    with threaded_consortium(tmp_path_factory.mktemp("hunt")) as consortium:
        hunt = Hunt(consortium)
        hunt.teach()
        yield hunt


@pytest.fixture
def taught(trained_twice):
    """A hunt just after the teaching, with a new hunter. A module's tests share its models."""
    trained_twice.serve(trained_twice.first_model)
    trained_twice.add_hunter()
    trained_twice.serve(trained_twice.second_model)
    return trained_twice
