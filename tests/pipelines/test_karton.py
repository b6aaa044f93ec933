"""`owner karton` between a real Karton router and MWDB's real reporter."""

import io

import pytest
import pyzipper
from karton.core import Resource

from malkin_core.labels.names import families_in
from malkin_core.wire.verdicts import Verdict
from malkin_owner.karton_service import family_tag
from tests.pipelines.users import classify_only
from tests.support.consortium import DISTINCT, family_name, wait_until
from tests.support.karton import running_karton

RUNNABLE = {"type": "sample", "stage": "recognized", "kind": "runnable", "platform": "win32"}
BENIGN, STRANGER = 4, 6


def program(family, number):
    return DISTINCT.listing(family, number).encode()


def tag(family):
    return f"malkin:{family_name(family).lower()}"


@pytest.fixture(scope="module")
def pipeline(tmp_path_factory):
    with running_karton(tmp_path_factory.mktemp("karton")) as running:
        yield running


@pytest.fixture(scope="class")
def member(taught, pipeline):
    """An owner whose service is running."""
    with pipeline.tagger(classify_only(joined := taught.join("karton"))):
        yield joined


@pytest.mark.usefixtures("member")
class TestOneRunningService:
    @pytest.mark.parametrize(
        ("number", "stage", "kind"),
        [(100, "recognized", "runnable"), (101, "recognized", "dump"), (102, "analyzed", "dump")],
    )
    def test_a_family_becomes_a_tag_and_nothing_is_stored(
        self, pipeline, member, number, stage, kind
    ):
        pipeline.send({"type": "sample", "stage": stage, "kind": kind}, program(0, number))
        pipeline.wait_until_idle()
        assert pipeline.tags(program(0, number)) == [tag(0)]
        assert member.account().samples == 0

    @pytest.mark.parametrize(
        "content",
        [program(BENIGN, 100), program(STRANGER, 100), b"MZ" + bytes(99), b"PK\3\4 cut", b"\n"],
        ids=["benign", "unknown", "damaged program", "damaged zip", "blank"],
    )
    def test_no_family_means_no_tag_and_no_crash(self, pipeline, content):
        pipeline.send(RUNNABLE, content)
        pipeline.wait_until_idle()
        assert pipeline.in_mwdb(content)["tags"] == []

    def test_a_sandboxs_dumps_tag_the_sample_and_become_its_children(self, pipeline):
        dumps = {"dumps/a": program(0, 110), "dumps/b": program(2, 110), "dumps/heap": bytes(999)}
        dumps["dumps/c"] = program(BENIGN, 110)
        with pyzipper.AESZipFile(
            zipped := io.BytesIO(), "w", encryption=pyzipper.WZ_AES
        ) as archive:
            archive.setpassword(b"infected")
            for name, content in dumps.items():
                archive.writestr(name, content)
        payload = {"dumps.zip": Resource("dumps.zip", zipped.getvalue())}
        pipeline.send({"type": "analysis", "kind": "drakrun"}, b"packed", payload=payload)
        pipeline.wait_until_idle()
        assert set(pipeline.tags(b"packed")) == {tag(0), tag(2)}
        assert [pipeline.tags(dump) for dump in dumps.values()] == [[tag(0)], [tag(2)], [], []]
        assert pipeline.in_mwdb(dumps["dumps/a"])["parents"] == [pipeline.in_mwdb(b"packed")]

    @pytest.mark.parametrize("payload", [{}, {"dumps.zip": "text"}, {"sample": "a hash"}])
    def test_an_analysis_without_dumps_or_sample_is_passed_over(self, pipeline, payload):
        pipeline.send({"type": "analysis"}, b"no dumps", payload=payload)
        pipeline.wait_until_idle()
        assert pipeline.in_mwdb(b"no dumps") is None

    def test_a_persistent_header_makes_no_loop(self, pipeline):
        headers = {"type": "sample", "stage": "recognized"}
        pipeline.send(headers, program(0, 120), headers_persistent={"kind": "dump"})
        pipeline.wait_until_idle()
        assert pipeline.tags(program(0, 120)) == [tag(0)]


def test_a_task_outlives_an_absent_server_and_the_service(pipeline, taught, owner):
    owner.pull_models()
    with taught.server.away():
        with pipeline.tagger(owner) as process:
            pipeline.send(RUNNABLE, program(2, 130))
            wait_until(lambda: "goes back in the queue" in pipeline.log("malkin"))
            process.terminate()
            assert process.wait(30) == 0
        assert pipeline.tags(program(2, 130)) == []
        with pipeline.tagger(owner, "--local", "--tag-prefix", "guess:"):
            pipeline.wait_until_idle()
    assert pipeline.tags(program(2, 130)) == [f"guess:{family_name(2).lower()}"]


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("Cobalt Strike", "malkin:cobalt_strike"),
        ('ripped:a, "b"', "malkin:ripped_a_b_"),
        ("Goodware", None),
        ("n/a", None),
        (None, None),
    ],
)
def test_a_tag_is_one_word_that_is_never_read_as_a_label(family, expected):
    assert family_tag(Verdict(family, "Zeus", 0.9, 0.1, {}, 1), "malkin:") == expected
    assert families_in(expected or "", holds_tags=True) == ()
