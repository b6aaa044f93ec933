"""Notes: a member asks whoever holds some samples to get in touch, and a holder may answer."""

from dataclasses import dataclass
from typing import Annotated

from msgspec import Meta

from malkin_core.wire.coding import MAX_BATCH, Body, OpenEnum
from malkin_core.wire.states import Tlp

MAX_NOTE_LENGTH = 500
NOTES_A_DAY = 20
# A note can be answered for `OPEN_DAYS`, and is erased with its answers after `KEPT_DAYS`.
OPEN_DAYS = 30
KEPT_DAYS = 60
REFERENCE_PREFIX = "ref_"


class NoteRequest(Body):
    """Give either a green neighbour's `reference`, or a `family`."""

    text: str
    reference: str | None = None
    family: str | None = None


class AnswerRequest(Body):
    text: str


class SeenAnswers(Body):
    ids: Annotated[list[Annotated[str, Meta(pattern="^[0-9a-f]{16}$")]], Meta(max_length=MAX_BATCH)]


class NoteState(OpenEnum):
    """What a holder has done with a note. Its asker can tell only `answered` from the rest."""

    WAITING = "waiting"
    ANSWERED = "answered"
    DISMISSED = "dismissed"


@dataclass(frozen=True)
class Answer:
    """`holder` is an account and `user` its user. It is `new` until the asker has seen it."""

    id: str
    holder: str
    user: str
    text: str
    answered_at: str
    new: bool


@dataclass(frozen=True)
class SentNote:
    """A note as its asker sees it. `family` is null if it is about a neighbour."""

    id: str
    user: str
    family: str | None
    text: str
    asked_at: str
    expires_at: str
    answers: list[Answer]


@dataclass(frozen=True)
class NotedSample:
    """One of the holder's own samples that a note is about."""

    id: str
    family: str | None
    tlp: Tlp


@dataclass(frozen=True)
class ReceivedNote:
    """A note as a holder sees it. `asker` is an account and `user` its user.

    `family` is null if it is about a neighbour. `samples` are only the first, if `more_samples`.
    """

    id: str
    asker: str
    user: str
    family: str | None
    text: str
    asked_at: str
    expires_at: str
    state: NoteState
    answer: str | None
    samples: list[NotedSample]
    more_samples: bool


@dataclass(frozen=True)
class NoteCounts:
    """Notes that are neither answered nor dismissed, and answers that the asker has not seen."""

    waiting: int
    new_answers: int


@dataclass(frozen=True)
class Mute:
    asker: str
    muted_at: str
