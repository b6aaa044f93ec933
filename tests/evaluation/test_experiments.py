"""Every experiment on a tiny synthetic corpus. The networks get too few steps to be right."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from malkin_lab.bench import NotApplicableError
from malkin_lab.evaluation import accuracy, consortium, few_samples, unknown
from malkin_lab.papers import csmc, demi
from malkin_lab.tensors import SERVED
from malkin_lab.yardsticks import YARDSTICKS
from malkin_models.serving.line import Line
from malkin_models.serving.model import Model
from tests.evaluation.conftest import DISTINCT, ODD_FAMILY, bench_on, write_corpus


@pytest.fixture(scope="module")
def kernel(corpus, out):
    return bench_on(corpus, out, kernel_only=True, folds=2, seeds=2)


@pytest.fixture(scope="module")
def networks(corpus, out):
    return bench_on(corpus, out, folds=1, seeds=1)


def test_confidence_is_near_the_accuracy(kernel):
    assert accuracy.calibration(kernel).figures[SERVED].value < 15


def test_noise_reaches_the_tensors_that_are_judged(kernel, monkeypatch):
    monkeypatch.setattr(accuracy, "NOISE_LEVELS", (1000,))
    levels = accuracy.noise(kernel).figures
    assert levels["0"]["accuracy"].value == 100
    assert levels["1000"]["accuracy"].value < 70


def test_robustness_judges_the_changed_samples(kernel, monkeypatch):
    # Nothing survives this change, so the test holds however robust the model becomes.
    program = kernel.corpus.samples[0]
    monkeypatch.setattr(accuracy, "_REARRANGEMENTS", {"replaced": lambda *_: program})
    figures = accuracy.robustness(kernel).figures
    for name in (SERVED, *YARDSTICKS):
        assert figures["clean"][name].value > 90, name
        assert figures["replaced"][name].value == pytest.approx(100 / 3), name


def test_a_family_left_out_is_strange(kernel):
    families = unknown.left_out(kernel).figures["families"]
    assert ODD_FAMILY in families
    assert min(row["exact_auroc"].value for row in families.values()) > 90


def test_strangers_are_ranked_by_the_novelty_that_owners_see(kernel, monkeypatch):
    disclose = Model.disclose
    monkeypatch.setattr(
        Model,
        "disclose",
        lambda model, said: replace(disclose(model, said), novelty=0 * said.novelty),
    )
    assert unknown.left_out(kernel).figures["means"]["auroc"] == 50


def test_five_uploads_teach_a_new_family(kernel):
    assert min(row["likeliest"].value for row in unknown.new_family(kernel).figures.values()) > 80


def test_benign_programs_are_counted_by_folder(corpus, out, tmp_path):
    list(DISTINCT.write(tmp_path / "known", 0, range(100, 110)))
    (strange := tmp_path / "strange").mkdir()
    (strange / "loop.opcodes").write_text("fld\nfstp\nbswap\nmul\nxchg\n" * 100)
    (strange / "script.sh").write_text("#!/bin/sh\n")
    bench = bench_on(corpus, out, kernel_only=True, folds=1, benign=[tmp_path / "known", strange])
    known, strangers = unknown.benign(bench).figures.values()
    assert (known["programs"], strangers["programs"]) == (10, 1)
    assert known["unknown"][0].value < 50 < strangers["unknown"][0].value


def test_an_owner_without_a_family_gains_by_sharing(kernel):
    owners = consortium.sharing(kernel).figures["owners"].values()
    assert sum(owner["samples"] for owner in owners) == len(kernel.trials[0].train)
    assert [owner["families"] == 3 for owner in owners].count(True) <= 1
    assert min(owner["gain"].value for owner in owners if owner["families"] < 3) > 30


def test_only_half_of_the_careless_owners_labels_are_wrong(kernel):
    trial = kernel.trials[0]
    owners = np.arange(len(trial.train)) % 4
    for way in ("random", "next"):
        wrong = consortium.mislabelled(trial, owners, way) != trial.labels
        assert np.bincount(owners, wrong).tolist() == [6, 0, 0, 0]


def test_nobody_is_named_when_nobody_mislabels(kernel):
    honest = consortium.mislabelling(kernel).figures["even shares, nobody"]
    assert (honest["accuracy"].value, honest["named"]) == (100, [[], []])


def test_ten_samples_trains_on_ten_of_each_family(kernel):
    first, second = few_samples.small_trials(kernel)
    assert np.bincount(first.labels).tolist() == np.bincount(second.labels).tolist() == [10] * 3
    assert not set(first.train) & set(first.test)
    assert few_samples.ten_samples(kernel).figures["means"][SERVED]["accuracy"].value > 90


def test_augmentation_compares_every_member_and_looks_for_copies(networks):
    section = few_samples.augmentation(networks)
    assert len(section.figures["gains"]) == 5
    assert section.figures["copies"]["unseen real"]["copies"] == 0
    assert "木马" in section.plots[0].svg


def test_csmc(networks, monkeypatch):
    monkeypatch.setattr(csmc, "RATIOS", (0.001, 0.002))
    figures = csmc.csmc(networks).figures
    quality = {name: result.psnr for name, result in figures["codecs"].items()}
    assert quality["learned 0.002"][0] > quality["learned 0.001"][0] > quality["gaussian 0.001"][0]
    assert quality["block 0.002"][0] > quality["tent 0.002"][0]
    assert all(levels[0] > levels[-1] for levels in quality.values())
    assert figures["tests"]["PSNR"][0] > 1, "codecs differ more than ratios do"


def test_demi_selection_keeps_fewer_opcodes_at_higher_thresholds(kernel):
    counts = [row["opcodes"] for row in demi.selection(kernel).figures.values()]
    assert counts == sorted(counts, reverse=True)
    assert counts[0] > counts[-1]


def test_demi_on_whole_matrices(networks, monkeypatch):
    monkeypatch.setattr("malkin_models.networks.fitting._BATCH", 8)
    assert demi.word2vec(networks).figures["closed form"]["kernel"].value > 80
    figures = demi.uncompressed(networks).figures
    assert list(figures) == ["uncompressed opcode2vec", "the default tensor"]


def test_demi_rounds(networks, monkeypatch):
    monkeypatch.setattr(demi, "_GROWING_ROUNDS", 2)
    monkeypatch.setattr(demi, "_SHRINKING_ROUNDS", 2)
    assert np.bincount(demi.deal_ten_folds(networks)).tolist() == [6] * 10
    assert len(demi.ten_folds(networks).figures["folds"]) == 1
    assert demi.growing(networks).figures["generated"] == [0, 0.2, 0.24]
    assert demi.shrinking(networks).figures["rounds"][1]["kernel member"].value == 100


def test_shrinking_spares_the_smallest_family(tmp_path):
    folder = write_corpus(tmp_path / "corpus", families=(0, 2), count=25)
    list(DISTINCT.write(folder, 4, range(5)))
    trial = bench_on(folder, tmp_path).trials[0]
    assert sorted(np.bincount(demi.shrunk(trial, 0.5).labels)) == [4, 10, 10]


def test_a_corpus_of_pictures(tmp_path):
    random = np.random.default_rng(0)
    for family, pattern in enumerate(random.integers(200, size=(2, 8, 8))):
        (folder := tmp_path / "pictures" / f"Synthetic.{family}").mkdir(parents=True)
        for number in range(5):
            pixels = pattern.repeat(8, 0).repeat(8, 1) + random.integers(50, size=(64, 64))
            Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{number}.png")
    bench = bench_on(tmp_path / "pictures", tmp_path, kernel_only=True, folds=1)
    assert set(accuracy.accuracy(bench).figures["errors"].values()) == {0}
    with pytest.raises(NotApplicableError, match="no instructions"):
        accuracy.robustness(bench)


def test_a_campaign_is_found_unless_it_gets_another_familys_name(kernel, monkeypatch):
    monkeypatch.setattr(unknown, "_CAMPAIGN", 12)
    assert {found.value for found in unknown.campaigns(kernel).figures.values()} == {100}
    monkeypatch.setattr(Line, "needed", lambda _, best, __: np.full(len(best), -1))
    assert {found.value for found in unknown.campaigns(kernel).figures.values()} == {0}


def test_the_starter_codec_can_take_the_learned_ones_place(kernel, corpus, out):
    starter = bench_on(corpus, out, starter_codec=True)
    assert [bench.trials[0].codec.method for bench in (kernel, starter)] == ["learned", "starter"]
