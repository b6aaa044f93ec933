"""The label check: find owners at odds with the rest, and near-copies whose labels differ."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import beta

from malkin_core.wire.training import LabelConflict, LabelReport, OwnerLabels
from malkin_models.arrays import Floats, Integers, Mask, first_rows, rows_by, scramble, stratified
from malkin_models.dataset import Dataset
from malkin_models.training.ridge import solve_ridge

_LANDMARKS = 2500
# Only the largest families are judged: thousands would leave each of them one landmark or none.
_FAMILIES = 256
_RIDGE = 0.3  # Strong smoothing, so that a few wrong labels cannot bend the judging model.
_MAX_ROUNDS = 6
_MAX_LISTED, _MAX_CONFLICTS, _MAX_KEYS = 1000, 100, 20
# A label can be judged once other owners hold this many samples of its family.
_MIN_WITNESSES = 3
# The lead that another family needs over the label. A sample that is merely strange to the other
# owners scores low for every family, and so does not count against its owner.
_MARGIN = 0.4
# An owner is named when its disagreement surely exceeds the others' by this much.
_EXCESS, _DOUBT = 0.1, 0.01


@dataclass(frozen=True, eq=False)
class _Judgement:
    """Each row, as seen by a model of the other trusted owners."""

    judged: Mask  # They hold enough of its family to have an opinion.
    differs: Mask  # They prefer another family.
    contradicted: Mask  # They prefer it clearly.
    preferred: Integers


def check_labels(rows: Dataset, points: Floats, groups: Integers) -> tuple[Mask, LabelReport]:
    """Mark the rows whose labels are suspect. The report names samples by their keys."""
    owners = len(rows.owner_names)
    named = np.zeros(owners, bool)
    # One of each owner's near-duplicates counts, or one wrong label could be told many times over.
    counted = np.zeros(len(groups), bool)
    counted[np.unique([groups, rows.owners, rows.labels], axis=1, return_index=True)[1]] = True

    largest = np.argsort(-np.bincount(rows.labels[counted]), kind="stable")[:_FAMILIES]
    seen = np.isin(rows.labels, largest)
    large, points = rows.take(seen).renumbered(), points[seen]

    def tally(chosen: Mask) -> Integers:
        return np.bincount(large.owners[chosen & counted[seen]], minlength=owners)

    # Neither side of a conflict is a witness, or each would speak against the other.
    conflicts = find_conflicts(rows, groups)
    in_conflict = np.isin(groups[seen], [groups[own[0]] for own in conflicts])
    for round_number in range(_MAX_ROUNDS + 1):
        judgement = _judge(large, points, counted[seen] & ~named[large.owners] & ~in_conflict)
        worst = _worst_owners(tally(judgement.contradicted), tally(judgement.judged), named)
        if round_number == _MAX_ROUNDS or not len(worst):
            break
        named[worst] = True

    doubted = judgement.differs & named[large.owners]
    if doubted.any():
        # What the others clearly contradict stays out: a flood of wrong labels supports itself.
        supported = _supported_by_all(large, points, first_rows(groups[seen]))
        doubted &= judgement.contradicted | ~supported
    # A label loses a conflict only to the family that a near-copy of it bears.
    pairs = groups[seen].astype(np.int64) * len(large.family_names)
    has_lost = judgement.contradicted & np.isin(pairs + judgement.preferred, pairs + large.labels)
    suspects = np.zeros(len(groups), bool)
    suspects[seen] = doubted | has_lost
    # No family disappears on suspicion alone.
    suspects &= np.isin(rows.labels, rows.labels[~suspects])

    samples = np.bincount(rows.owners, minlength=owners)
    judged, differing = tally(judgement.judged), tally(judgement.differs)
    return suspects, LabelReport(
        conflicts=[_describe(rows, own) for own in conflicts[:_MAX_CONFLICTS]],
        suspects=[str(key) for key in rows.keys[suspects][:_MAX_LISTED]],
        owners={
            rows.owner_names[owner]: OwnerLabels(
                samples=int(samples[owner]),
                disagreement=float(differing[owner] / judged[owner]) if judged[owner] else None,
                suspect=bool(named[owner]),
                compared=int(judged[owner]),
            )
            for owner in np.flatnonzero(samples)
        },
    )


def find_conflicts(rows: Dataset, groups: Integers) -> list[Integers]:
    """Return the rows of each group of near-copies whose labels differ."""
    return [own for own in rows_by(groups) if len(own) > 1 and np.ptp(rows.labels[own])]


def _judge(rows: Dataset, points: Floats, trusted: Mask) -> _Judgement:
    labels, owners, families = rows.labels, rows.owners, len(rows.family_names)
    pool = np.flatnonzero(trusted)
    strata = labels[pool].astype(np.int64) * len(rows.owner_names) + owners[pool]
    pool = pool[stratified(strata, scramble(rows.keys[pool]), _LANDMARKS)]
    held = np.zeros((len(rows.owner_names), families), np.int64)
    np.add.at(held, (owners[pool], labels[pool]), 1)
    judged = (held.sum(axis=0) - held)[owners, labels] >= _MIN_WITNESSES
    if not judged.any():
        return _Judgement(judged, judged, judged, labels)
    scores = solve_ridge(points, labels, families, pool, _RIDGE).scores_without(
        points, owners, owners
    )
    lead = scores.max(axis=1) - scores[np.arange(len(labels)), labels]
    return _Judgement(judged, judged & (lead > 0), judged & (lead > _MARGIN), scores.argmax(axis=1))


def _supported_by_all(rows: Dataset, points: Floats, groups: Integers) -> Mask:
    """Mark labels that a model of all owners supports. A careless owner may know a family best."""
    leaders = np.unique(groups)
    pool = leaders[stratified(rows.labels[leaders], scramble(rows.keys[leaders]), _LANDMARKS)]
    ridge = solve_ridge(points, rows.labels, len(rows.family_names), pool, _RIDGE)
    scores = ridge.held_out_scores(points, rows.labels, groups)[groups]
    runner_up = np.partition(scores, -2, axis=1)[:, -2]
    return np.asarray(scores[np.arange(len(groups)), rows.labels] > runner_up + _MARGIN / 2)


def _worst_owners(wrong: Integers, judged: Integers, named: Mask) -> Integers:
    """Pick the few worst owners. A careless one makes honest ones look wrong until it is out."""
    trusted = np.flatnonzero(~named & (judged > 0))
    if len(trusted) < 2:
        return trusted[:0]
    wrong, judged = wrong[trusted], judged[trusted]
    surely = np.nan_to_num(beta.ppf(_DOUBT, wrong, judged - wrong + 1))
    rates = wrong / judged
    usual = np.quantile(rates, 0.5, method="lower")
    worst = np.argsort(-surely)[: max(1, len(trusted) // 10)]
    return np.asarray(trusted[worst[surely[worst] > usual + _EXCESS]])


def _describe(rows: Dataset, conflict: Integers) -> LabelConflict:
    # One key for each label comes first, so that the cap cannot hide the odd one out.
    firsts = conflict[np.unique(rows.labels[conflict], return_index=True)[1]]
    listed = np.append(firsts, np.setdiff1d(conflict, firsts))[:_MAX_KEYS]
    return LabelConflict(
        samples=[str(key) for key in np.sort(rows.keys[listed])],
        families=sorted({rows.family_names[label] for label in rows.labels[conflict]}),
        owners=sorted({rows.owner_names[owner] for owner in rows.owners[listed]}),
    )
