"""A guard on accuracy: codec, features and training together, on fixed slices of real corpora."""

import csv
import tarfile
from collections import Counter

import numpy as np
import pytest

from malkin_core.codecs.learning import learn_codec
from malkin_core.kinds import Kind
from malkin_core.readers import read_sample
from malkin_lab.mutations import junk_mixes, mutated
from malkin_models.dataset import Dataset
from malkin_models.serving.model import Model
from malkin_models.settings import TrainingSettings
from malkin_worker import pipeline
from tests.support.outside import SHARED, needs_shared

pytestmark = needs_shared

A_FAMILY = 100
TEST_FOLDS = ("0", "1")
# Shares of the test samples, each two or three points worse than was measured.
LIMITS = {
    "big2015": {"likeliest": 0.94, "named": 0.83, "junked": 0.7, "misnamed": 0.03},
    "ransomware": {"likeliest": 0.795, "named": 0.33, "misnamed": 0.03},
}


def read_slice(corpus, folder):
    """The first samples of each family, one of each group, as (sample, family, fold)."""
    rows, groups, sizes = {}, set(), Counter()
    with (SHARED / "corpora" / corpus / "manifest.csv").open() as manifest:
        for row in csv.DictReader(manifest):
            if row["group"] not in groups and sizes[row["family"]] < A_FAMILY:
                groups.add(row["group"])
                sizes[row["family"]] += 1
                rows[f"{corpus}/{row['family']}/{row['id']}.opcodes"] = row
    found = {}
    with tarfile.open(SHARED / "corpora" / corpus / "samples.tar.xz") as archive:
        for member in archive:
            if row := rows.get(member.name):
                (path := folder / "sample.opcodes").write_bytes(archive.extractfile(member).read())
                found[member.name] = read_sample(path), row["family"], row["fold"]
    return [found[name] for name in rows]


def train_on(samples):
    codec = learn_codec(lambda: samples, Kind.X86)
    tensors = [codec.encode(sample) for sample, _ in samples]
    families, labels = np.unique([family for _, family in samples], return_inverse=True)
    dataset = Dataset(
        codec.id,
        codes=np.array([tensor.codes for tensor in tensors]),
        scales=np.array([tensor.scales for tensor in tensors]),
        keys=np.arange(len(samples)),
        labels=labels.astype(np.int32),
        owners=np.zeros(len(samples), np.int32),
        family_names=tuple(families.tolist()),
        owner_names=("owner",),
    )
    settings = TrainingSettings(drsn=False, demi=False)
    return codec, pipeline.train(dataset, codec, settings).model


@pytest.fixture(scope="module", params=LIMITS)
def trial(request, tmp_path_factory):
    rows = read_slice(request.param, tmp_path_factory.mktemp("slice"))
    codec, model = train_on([row[:2] for row in rows if row[2] not in TEST_FOLDS])
    unseen, truth, _ = zip(*(row for row in rows if row[2] in TEST_FOLDS), strict=True)
    return LIMITS[request.param], codec, Model.from_bytes(model.to_bytes()), unseen, truth


def grade(trial, mutation=lambda sample, _: sample):
    """The corpus's limits; and for each test sample, whether it is right and whether named."""
    limits, codec, model, unseen, truth = trial
    found = model.predict(np.array([codec.encode(s).values() for s in mutated(unseen, mutation)]))
    return limits, np.array(model.families)[found.best] == truth, found.known


@pytest.fixture(scope="module")
def graded(trial):
    return grade(trial)


def test_the_likeliest_family_is_right(graded):
    limits, is_right, _ = graded
    assert is_right.mean() >= limits["likeliest"]


def test_samples_get_their_name(graded):
    limits, is_right, is_named = graded
    assert (is_right & is_named).mean() >= limits["named"]


def test_few_samples_get_a_wrong_name(graded):
    limits, is_right, is_named = graded
    assert (~is_right & is_named).mean() <= limits["misnamed"]


@pytest.mark.parametrize("trial", ["big2015"], indirect=True)
def test_most_junked_samples_keep_their_name(trial):
    for mix in junk_mixes(trial[3], Kind.X86).values():
        limits, is_right, is_named = grade(trial, mix)
        assert (is_right & is_named).mean() >= limits["junked"]
        assert (~is_right & is_named).mean() <= limits["misnamed"]
