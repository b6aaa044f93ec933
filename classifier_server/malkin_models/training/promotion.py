"""Whether a new model may replace the served one: it must not be clearly worse for any family."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

from malkin_models.arrays import Floats, Integers, Mask
from malkin_models.serving.model import Model
from malkin_models.training.draft import Draft

# Verdicts are graded as users would: a wrong name is worse than none.
RIGHT, UNKNOWN, WRONG = 1, 0, -1
# A loss is clear if it is more than these shares of the samples, and more than chance.
_FAMILY_TOLERANCE, _OVERALL_TOLERANCE, _DOUBT = 0.05, 0.02, 0.01
# A family too small for a sign test is harmed if most of it fares worse: this share, and at least
# so many samples with a wrong name, or so many with any loss.
_MOST, _FEWEST_MISNAMED, _FEWEST_LOST = 0.75, 3, 4
# Small losses add up from model to model. Past this share of a family, and so many samples, any
# further one is harm. Honest uploads to real, noisy families come close to a tighter limit.
_MAX_DECLINE, _FEWEST_DECLINED = 0.2, 7
_FAMILIES_SHOWN = 3
_FLOOR_GRACE = 0.1


@dataclass(frozen=True, eq=False)
class Comparison:
    """The grades that two models get on the same samples, each as if it had not learned them."""

    keys: Integers
    families: tuple[str, ...]
    truth: Integers  # Indices into `families`.
    before: Integers
    after: Integers
    earlier_decline: Floats  # Per family, what it had lost before the old model served.

    @property
    def losses(self) -> Integers:
        return self.before - self.after

    @property
    def decline(self) -> Floats:
        """Per family, the net share of its samples that have fared worse since its best model."""
        lost = np.bincount(self.truth, np.sign(self.losses)) / np.bincount(self.truth)
        return np.asarray(np.maximum(self.earlier_decline + lost, 0))

    def harmed(self) -> Mask:
        """Mark the samples of every family that is clearly worse, or all if the whole is."""
        lost, won = self.losses > 0, self.losses < 0
        size, losses, wins, misnamed = (
            np.bincount(self.truth, counted)
            for counted in (np.ones_like(lost), lost, won, lost & (self.after == WRONG))
        )
        families = _is_clear(losses, wins, size * _FAMILY_TOLERANCE)
        for worse, fewest in (misnamed, _FEWEST_MISNAMED), (losses, _FEWEST_LOST):
            families |= (worse >= fewest) & (worse - wins > _MOST * size)
        has_declined = self.decline > np.maximum(_MAX_DECLINE, _FEWEST_DECLINED / size)
        families |= has_declined & (losses > wins)
        if families.any():
            return np.asarray(families[self.truth])
        return np.full(len(lost), _is_clear(lost.sum(), won.sum(), len(lost) * _OVERALL_TOLERANCE))

    def describe(self, rows: Mask) -> str:
        """Say how the worst of these families fare. Shares only: counts would reveal holdings."""
        families = np.unique(self.truth[rows])
        if rows.all() and len(families) > 1:
            return f"all families together {self._change(rows)}"
        losses = np.bincount(self.truth, self.losses)
        worst = families[np.argsort(-losses[families])[:_FAMILIES_SHOWN]]
        shown = [f"{self.families[one]} {self._change(self.truth == one)}" for one in worst]
        more = [f"{len(families) - len(worst)} more families"] * (len(families) > len(worst))
        return "; ".join(shown + more)

    def _change(self, rows: Mask) -> str:
        before, after = self.before[rows], self.after[rows]
        return (
            f"from {np.mean(before == RIGHT):.0%} named rightly and {np.mean(before == WRONG):.0%} "
            f"wrongly to {np.mean(after == RIGHT):.0%} and {np.mean(after == WRONG):.0%}"
        )


def _is_clear(losses: ArrayLike, wins: ArrayLike, tolerated: Floats | float) -> Mask:
    """Whether the net loss is more than is tolerated, and fails a sign test."""
    losses, wins = np.asarray(losses, np.int64), np.asarray(wins, np.int64)
    by_chance = bdtrc(losses - 1, losses + wins, 0.5)
    return np.asarray((losses - wins > tolerated) & (by_chance < _DOUBT))


def decide(draft: Draft, served: Model | None) -> tuple[Model, bool, str]:
    """Return the model as it would be served, whether it may be, and why."""
    if served is None:
        return draft.finished(), True, "it is the first model"
    draft, comparison = compare(served, draft)
    decline = dict(zip(comparison.families, comparison.decline, strict=True))
    model = draft.finished(np.array([decline.get(name, 0.0) for name in draft.model.families]))
    if not len(comparison.keys):
        return model, True, "it shares no sample with the served model to be compared on"
    if (harmed := comparison.harmed()).any():
        return model, False, f"it is clearly worse: it takes {comparison.describe(harmed)}"
    return model, True, f"no family is clearly worse: it takes {comparison.describe(~harmed)}"


def compare(
    old: Model, new: Draft, truths: Mapping[int, str] | None = None
) -> tuple[Draft, Comparison]:
    """Compare verdicts on the old model's own samples, so that later uploads have no say.

    The plan's labels are the truth, unless `truths` has another for a sample's key. Also return
    the draft as it should serve. A floor rises as strangers are better known, which is no harm:
    where that would cost a family its names, it is graded by its old floor, and is spared
    a little of the rise.
    """
    comparison = _graded(old, new, truths or {})
    is_same_scale = old.judge == new.model.judge and old.line.kernel_limit is not None
    if is_same_scale and (harmed := comparison.harmed()).any():
        names = {comparison.families[family] for family in np.unique(comparison.truth[harmed])}
        earlier = dict(zip(old.families, old.line.floors, strict=True))
        kept = [earlier[n] if n in names & earlier.keys() else np.inf for n in new.model.families]
        lenient = np.minimum(new.model.line.floors, kept)
        comparison = _graded(old, _with_floors(new, lenient), truths or {})
        new = _with_floors(new, np.maximum(lenient, new.model.line.floors - _FLOOR_GRACE))
    return new, comparison


def _with_floors(draft: Draft, floors: Floats) -> Draft:
    line = replace(draft.model.line, floors=floors.astype(np.float32))
    return replace(draft, model=replace(draft.model, line=line))


def _graded(old: Model, new: Draft, truths: Mapping[int, str]) -> Comparison:
    plan = new.plan
    keys, labels = plan.rows.keys, plan.rows.labels
    best, named = new.best[plan.groups], new.named[plan.groups]
    # Samples that the label check set aside count too, or a flood could remove its own victims.
    if len(plan.set_aside.keys):
        aside = new.model.predict(plan.set_aside.values())
        keys, labels = (
            np.append(keys, plan.set_aside.keys),
            np.append(labels, plan.set_aside.labels),
        )
        best, named = np.append(best, aside.best), np.append(named, aside.known)
    counts = np.isin(keys, old.held_out.keys) & ~np.isin(keys, new.excused)
    keys, labels, best, named = keys[counts], labels[counts], best[counts], named[counts]
    pairs = zip(keys.tolist(), labels, strict=True)
    names = np.array([truths.get(key, plan.families[label]) for key, label in pairs], str)

    rows = np.searchsorted(old.held_out.keys, keys)
    before = np.where(np.array(old.families)[old.held_out.verdicts[rows]] == names, RIGHT, WRONG)
    after = np.where(np.array(plan.families)[best] == names, RIGHT, WRONG)
    if old.held_out.named is not None:  # Release 0.1.0 recorded only the likeliest family.
        before[~old.held_out.named[rows]] = after[~named] = UNKNOWN
    families, truth = np.unique(names, return_inverse=True)
    decline = {}
    if old.held_out.decline is not None and old.codec_id == plan.codec.id:
        decline = dict(zip(old.families, old.held_out.decline, strict=True))
    earlier = np.array([decline.get(name, 0.0) for name in families])
    return Comparison(keys, tuple(families.tolist()), truth, before, after, earlier)
