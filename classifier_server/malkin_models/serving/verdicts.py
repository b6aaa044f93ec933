"""Turn what a model finds into verdicts, on the server and on an owner's machine alike."""

from collections.abc import Mapping, Sequence

import numpy as np

from malkin_core.codecs.tensor import Tensor, dequantise
from malkin_core.labels.names import clean_family, is_benign, name_key
from malkin_core.wire.verdicts import Opinion, Reason, Verdict
from malkin_models.serving.line import REASONS
from malkin_models.serving.model import Model

NO_NAME = "unknown"
_CONFIDENCE_DIGITS, _NOVELTY_DIGITS = 2, 4


def shown_names(families: Sequence[str], registry: Mapping[str, str]) -> tuple[str, ...]:
    """The names that the registry now gives a model's families."""
    # An earlier release's model may have learned a hash, or "n/a", as a family.
    present = (registry.get(name_key(name), name) for name in families)
    return tuple(clean_family(name) or NO_NAME for name in present)


def give_verdicts(
    model: Model, names: Sequence[str], version: int, tensors: Sequence[Tensor]
) -> list[Verdict]:
    """Judge one or more tensors. `names` are those to show for the model's families."""
    codes = np.stack([tensor.codes for tensor in tensors])
    values = dequantise(codes, np.stack([tensor.scales for tensor in tensors]))
    exact = model.predict(values)
    found = model.disclose(exact)
    opinions = {
        member: [
            Opinion(names[best], round(confidence, _CONFIDENCE_DIGITS))
            for best, confidence in zip(bests.tolist(), confidences.tolist(), strict=True)
        ]
        for member, (bests, confidences) in found.members.items()
    }
    columns = (found.best, found.known, exact.reasons, found.confidence, found.novelty)
    families = set(found.best.tolist())
    never_said = {best: _never_said(names[best]) for best in families}
    unversed = {best: model.unversed(best) for best in families}
    verdicts = []
    for row, (best, known, cause, confidence, novelty) in enumerate(
        zip(*(column.tolist() for column in columns), strict=True)
    ):
        reason = never_said[best] if known else REASONS[cause]
        verdict = Verdict(
            family=None if reason else names[best],
            best=names[best],
            confidence=round(confidence, _CONFIDENCE_DIGITS),
            novelty=round(novelty, _NOVELTY_DIGITS),
            members={member: opinions[member][row] for member in opinions},
            model=version,
            reason=reason,
            support=int(model.disclosure.support[best]) or None,
            unversed=unversed[best],
        )
        verdicts.append(verdict)
    return verdicts


def is_family(name: str) -> bool:
    """Whether a verdict may give this learned label as a family."""
    return _never_said(name) is None


def _never_said(name: str) -> Reason | None:
    """Why this learned label is not a family's name, if it is not."""
    if name == NO_NAME:
        return Reason.UNFAMILIAR
    return Reason.BACKGROUND if is_benign(name) else None
