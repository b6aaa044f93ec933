"""Plan a training so that new labels which would harm the model are held back.

A *change* is a label that the served model was not trusted with: a new sample's, or a new one for
an old sample. A change is *pending* until it is held or has passed. A *batch* is one owner's
changes under one name. To see what changes do, a draft is made with them and another without, which
takes seconds. The last draft goes on to become the model.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cache, cached_property

import numpy as np

from malkin_core.codecs.codec import Codec
from malkin_core.errors import ConflictError
from malkin_models.arrays import Floats, Integers, Mask, rows_by
from malkin_models.dataset import UNLABELLED, Dataset, Trust
from malkin_models.serving.members import ABSENT
from malkin_models.serving.metric import joined
from malkin_models.serving.model import Model
from malkin_models.settings import KERNEL, LOCAL, TrainingSettings
from malkin_models.training.draft import Draft, make_draft
from malkin_models.training.plan import make_plan
from malkin_models.training.promotion import Comparison, compare

# An owner with this many new names, nearly all of one sample, has not given family names.
_MANY_NAMES, _SINGLE_SHARE = 50, 0.9
# Two names for one family score about 1 on each other's samples, and two families about 0.
_OVERLAP, _FAMILY_SIZE = 0.6, 5
_MAX_ROUNDS, _MAX_SUSPECTS, _MAX_VICTIMS = 8, 5, 500
# Holding a suspect back must undo this share of the loss, or it is taken for innocent.
_BLAME = 0.15


class Cause(StrEnum):
    HARM = "harm"
    ALIAS = "alias"
    DISPUTED = "disputed"
    SINGLE_NAMES = "single-names"


@dataclass(frozen=True, eq=False)
class Hold:
    """Rows of the dataset that must wait, and why."""

    rows: Integers
    cause: Cause
    reason: str
    alias_of: str | None = None

    @property
    def is_of_batches(self) -> bool:
        return self.cause in (Cause.HARM, Cause.ALIAS)


@dataclass(eq=False)
class Screening:
    """One screening. The dataset's rows must be in the order of their keys."""

    dataset: Dataset
    trust: Trust
    codec: Codec
    settings: TrainingSettings
    served: Model | None
    holds: list[Hold] = field(init=False, default_factory=list)

    def run(self) -> Draft:
        """Fill `holds`, and return a draft of everything else.

        Raises ConflictError if too little is left to train on. The holds so far stand even then.
        """
        self._hold_single_names()
        draft = self._hold_aliases(self._draft(self._held))
        if self.served:
            draft = self._hold_harmful(self.served, draft)
        self._hold_disputed(draft)
        return draft

    def keys_of(self, hold: Hold) -> Integers:
        """The keys of a hold's samples, with those of its batches that were never loaded."""
        keys = self.dataset.keys[hold.rows]
        if not (hold.is_of_batches and self.dataset.undrawn):
            return keys
        others, held = self.dataset.undrawn.changes, self.dataset.roster.batches()[hold.rows]
        return np.append(keys, others.keys[np.isin(others.batches(), held)])

    @property
    def _held(self) -> Mask:
        held = np.zeros(len(self.dataset.keys), bool)
        for hold in self.holds:
            held[hold.rows] = True
        return held

    @property
    def _pending(self) -> Mask:
        return self.trust.changes(self.dataset) & ~self._held

    def _rows_of(self, keys: Integers) -> Integers:
        return np.searchsorted(self.dataset.keys, keys)

    def _draft(self, held: Mask) -> Draft:
        dataset, released = self.trust.without(self.dataset, held), self.trust.released
        return make_draft(
            make_plan(dataset, self.codec, self.settings, self.dataset.keys[released])
        )

    def _draft_without(self, changes: Mask) -> Draft | None:
        """A draft that lacks these changes too, unless it would have fewer than two families."""
        try:
            return self._draft(self._held | changes)
        except ConflictError:
            return None

    def _hold_single_names(self) -> None:
        labels, owners = self.dataset.labels, self.dataset.owners
        new = self._pending & ~np.isin(labels, self.trust.labels)
        is_single = np.bincount(labels[new], minlength=labels.max(initial=0) + 1)[labels] == 1
        for owner in np.unique(owners[new]):
            own = new & (owners == owner)
            names, singles = len(np.unique(labels[own])), np.flatnonzero(own & is_single)
            if names >= _MANY_NAMES and len(singles) >= _SINGLE_SHARE * names:
                reason = "nearly every sample has a name of its own, as if each had its own folder"
                self.holds.append(Hold(singles, Cause.SINGLE_NAMES, reason))

    def _hold_aliases(self, draft: Draft) -> Draft:
        if not (aliases := list(self._aliases(draft))):
            return draft
        self.holds += aliases
        try:
            return self._draft(self._held)
        except ConflictError:  # One family is all there is, under several names.
            if self.served:
                raise
            del self.holds[-len(aliases) :]  # No verdict is at stake yet, so a first model may be.
            return draft

    def _aliases(self, draft: Draft) -> Iterator[Hold]:
        """Find new names whose samples cannot be told from an older family of another owner."""
        plan, pending = draft.plan, self._pending
        labels, owners, rows = plan.rows.labels, plan.rows.owners, self._rows_of(plan.rows.keys)
        if np.ptp(owners) == 0:
            return
        # A name dates from its first sample, and a trusted one from before any other.
        dates = np.full(len(plan.families), np.inf)
        np.minimum.at(dates, labels, np.where(pending[rows], plan.rows.keys, -np.inf))
        rows_of_family = rows_by(labels)

        @cache
        def others(family: int, without: frozenset[int]) -> Floats | None:
            """The affinity of a family's samples from other owners, if there are enough."""
            own = rows_of_family[family]
            theirs = np.unique(plan.groups[own[~np.isin(owners[own], list(without))]])
            return _affinity(draft, theirs) if len(theirs) >= _FAMILY_SIZE else None

        for new in np.argsort(dates)[np.isinf(dates).sum() :]:
            own = rows_of_family[new]
            ours = np.unique(plan.groups[own])
            affinity = np.where(dates < dates[new], _affinity(draft, ours), -np.inf)
            old = int(affinity.argmax())
            if (theirs := others(old, frozenset(owners[own].tolist()))) is None:
                continue
            # A few samples say little, so they must be ones that would get the older name.
            needed = max(_OVERLAP, draft.model.line.floors[old] * (len(ours) < _FAMILY_SIZE))
            if affinity[old] + theirs[new] >= needed:
                dates[new] = np.inf  # Nothing becomes an alias of an alias.
                family, label = plan.families[old], self.dataset.labels[rows[own[0]]]
                reason = f"its samples cannot be told from {family}, which may be the same family"
                held = np.flatnonzero(pending & (self.dataset.labels == label))
                yield Hold(held, Cause.ALIAS, reason, family)

    def _hold_harmful(self, served: Model, draft: Draft) -> Draft:
        """Hold back the likeliest culprits, until no family is clearly worse."""
        same_codec = served.codec_id == self.codec.id
        is_comparable = same_codec and served.held_out.named is not None
        if is_comparable and not self._compare(served, draft).harmed().any():
            return draft
        trusted = self._draft_without(self._pending) if self._pending.any() else draft
        if trusted is None:  # At most one trusted family is left, and it had its alias check.
            return draft

        # What is lost even without any change is due to a withdrawal or the admin, not an upload.
        alone = self._compare(served, trusted)
        excused = alone.keys[(alone.losses > 0) & same_codec]
        # Another codec's verdicts, or release 0.1.0's, would not show what the changes alone do.
        yardstick = served if is_comparable else trusted.finished()
        draft, trusted = replace(draft, excused=excused), replace(trusted, excused=excused)
        for round_number in itertools.count():
            harm = self._compare(yardstick, draft)
            if not harm.harmed().any() or not self._pending.any():
                break
            found = self._culprit(yardstick, draft, harm) if round_number < _MAX_ROUNDS else None
            culprit, draft = found or (self._pending, trusted)  # Failing that, every change waits.
            reason = f"learning it would take {harm.describe(harm.harmed())}"
            self.holds.append(Hold(np.flatnonzero(culprit), Cause.HARM, reason))
        return draft

    def _culprit(self, old: Model, draft: Draft, harm: Comparison) -> tuple[Mask, Draft] | None:
        """Find changes whose absence undoes part of the harm. Also return a draft without them."""
        harmed = harm.harmed()
        for suspect in self._suspects(draft, harm.keys[harmed & (harm.losses > 0)]):
            if without := self._draft_without(suspect):
                without = replace(without, excused=draft.excused)
                after = self._compare(old, without)
                left = after.losses[np.isin(after.keys, harm.keys[harmed])].sum()
                if left <= (1 - _BLAME) * harm.losses[harmed].sum():
                    return suspect, without
        return None

    def _suspects(self, draft: Draft, victims: Integers) -> list[Mask]:
        """List the batches that lie nearest to the samples with these keys, then whole owners."""
        dataset, plan, pending = self.dataset, draft.plan, self._pending
        rows = self._rows_of(plan.rows.keys)
        if not len(changes := rows[pending[rows]]):
            return []
        lost = self._rows_of(victims[:: 1 + len(victims) // _MAX_VICTIMS])
        points = joined(plan.metric(dataset.take(lost).values()))
        closeness = points @ joined(plan.points)[pending[rows]].T
        # More samples of the victim's own family are the last to be suspected.
        closeness[self.trust.labels[lost, None] == dataset.labels[changes]] -= 2
        nearest = changes[closeness.argmax(axis=1)]  # Each victim votes for one change.

        batches = dataset.roster.batches()
        near_batches, votes = np.unique(batches[nearest], return_counts=True)
        owners = np.unique(dataset.owners[pending])
        owner_votes = np.bincount(dataset.owners[nearest], minlength=owners.max() + 1)[owners]
        suspects = [np.isin(batches, near_batches[2 * votes >= votes.max()])]
        suspects += [dataset.owners == owner for owner in owners[np.argsort(-owner_votes)]]
        return [suspect & pending for suspect in suspects[:_MAX_SUSPECTS]]

    def _compare(self, old: Model, new: Draft) -> Comparison:
        return compare(old, new, self._doubtful_moves)[1]

    @cached_property
    def _doubtful_moves(self) -> dict[int, str]:
        """By key, the trusted family of each relabelled sample whose new label may be a slip.

        Such a sample is graded by its old label. Two kinds of move are taken at their word: a
        renaming, which is to a new name from a single family, and a correction, which is to a
        known family that the other samples agree with.
        """
        dataset, trusted = self.dataset, self.trust.labels
        moved = self.trust.changes(dataset) & (trusted != UNLABELLED)
        to_known = moved & np.isin(dataset.labels, trusted)
        to_new = moved & ~to_known
        routes = np.unique([dataset.labels[to_new], trusted[to_new]], axis=1)
        new_names, sources = np.unique(routes[0], return_counts=True)
        merged = to_new & np.isin(dataset.labels, new_names[sources > 1])
        rows = np.append(np.flatnonzero(merged), self._unconfirmed(to_known))
        return {int(dataset.keys[row]): dataset.family_names[trusted[row]] for row in rows}

    def _unconfirmed(self, moved: Mask) -> Integers:
        """Of these rows, those that a model of all the others would not give their new label."""
        dataset = self.dataset
        rows = np.flatnonzero(moved)[:: 1 + int(moved.sum()) // self.settings.max_rows]
        if not len(rows):
            return rows
        try:
            model = make_draft(make_plan(dataset.take(~moved), self.codec, self.settings)).model
        except ConflictError:  # One family is left, and it says nothing of the others.
            return rows
        found = model.predict(dataset.take(rows).values())
        given = np.array(dataset.family_names)[dataset.labels[rows]]
        return np.asarray(rows[~found.known | (np.array(model.families)[found.best] != given)])

    def _hold_disputed(self, draft: Draft) -> None:
        """Hold the changes that the label check set aside too, so that their owners hear of it."""
        rows = self._rows_of(draft.plan.set_aside.keys)
        if len(rows := rows[self._pending[rows]]):
            reason = "the other owners' samples speak for another family"
            self.holds.append(Hold(rows, Cause.DISPUTED, reason))


def _affinity(draft: Draft, rows: Integers) -> Floats:
    """Each family's mean held-out score on these rows: the kernel member's, if it has one."""
    rows = rows[:: 1 + len(rows) // _MAX_VICTIMS]
    assert draft.rehearsal
    scores = draft.model.aligned(draft.rehearsal.outputs(rows))
    chosen = np.where(scores[KERNEL] == ABSENT, scores[LOCAL], scores[KERNEL])
    return np.asarray(chosen.mean(axis=0))
