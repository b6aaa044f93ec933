"""Which of an owner's samples to list."""

from dataclasses import dataclass
from datetime import UTC, date, datetime, time
from math import floor, inf

from malkin_core.errors import InputError
from malkin_core.labels.names import name_key, typed_family
from malkin_core.wire.changes import UNKNOWN
from malkin_core.wire.samples import StoredSample
from malkin_core.wire.states import Tlp


@dataclass(frozen=True)
class SampleFilter:
    """A sample must meet all that is given. `family` is its label, or "unknown" for none.

    `since` and `until` bound its upload, and are both included. They are ISO 8601 dates or times,
    in UTC unless they name a zone.
    """

    family: str | None = None
    verdict: str | None = None
    tlp: Tlp | None = None
    since: str | None = None
    until: str | None = None

    def __post_init__(self) -> None:
        for field in ("family", "verdict"):
            if (name := getattr(self, field)) is not None:
                object.__setattr__(self, field, typed_family(name) or UNKNOWN)
        start, end = self.period
        if start >= end:
            raise InputError(f"since ({self.since}) is later than until ({self.until})")

    @property
    def period(self) -> tuple[float, float]:
        """The first moment that is included and the first that no longer is, in Unix seconds."""
        start = -inf if self.since is None else _seconds(self.since, time.min)
        return start, inf if self.until is None else _seconds(self.until, time.max) + 1

    def matches(self, sample: StoredSample) -> bool:
        """Test a sample without the server, which alone knows the families' aliases."""
        start, end = self.period
        names = (self.family, sample.family or UNKNOWN), (self.verdict, sample.verdict or "")
        return (
            all(name_key(wanted) == name_key(name) for wanted, name in names if wanted)
            and self.tlp in (None, sample.tlp)
            and start <= _seconds(sample.uploaded_at, time.min) < end
        )


def _seconds(text: str, time_of_day: time) -> int:
    """Read a moment, to the second. A bare date stands for this time of its day."""
    try:
        if len(text) <= len("2026-03-01"):
            moment = datetime.combine(date.fromisoformat(text), time_of_day.replace(microsecond=0))
        else:
            moment = datetime.fromisoformat(text)
    except ValueError:
        raise InputError(
            f"{text!r} is not a date such as 2026-03-01, or a time such as 2026-03-01T14:30Z"
        ) from None
    return floor(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp())
