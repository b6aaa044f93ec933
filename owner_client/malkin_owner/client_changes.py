"""The client's methods for the verdicts on its own samples."""

from collections.abc import Callable
from datetime import date

from malkin_core.wire.filters import SampleFilter
from malkin_core.wire.states import Tlp
from malkin_owner.results import DEFAULT_CURSOR, Change, Changes, OwnSample
from malkin_owner.samples import stored
from malkin_owner.samples.changes import Reading
from malkin_owner.state.session import OwnerSession


class ChangesMethods:
    session: OwnerSession

    def list_samples(
        self,
        *,
        family: str | None = None,
        verdict: str | None = None,
        tlp: Tlp | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        local: bool = False,
    ) -> list[OwnSample]:
        """Return the stored and the red samples that meet all that is given, oldest first.

        `family` is the label, and `verdict` the model's name; either may be "unknown". `since` and
        `until` are days or times of upload, both included, and in UTC unless they name a zone.
        With `local`, the samples are the ledger's and the verdicts the portable model's.
        """
        first, last = (None if day is None else str(day) for day in (since, until))
        chosen = SampleFilter(family, verdict, tlp and Tlp(tlp), first, last)
        if local or self._is_offline:
            return stored.judged_here(self.session, stored.in_ledger(self.session), chosen)
        return stored.own_samples(self.session, chosen)

    def changes(
        self,
        cursor: str = DEFAULT_CURSOR,
        *,
        on_change: Callable[[Change], object] | None = None,
        peek: bool = False,
        wait: bool = False,
        local: bool = False,
    ) -> Changes:
        """Return the samples whose verdict changed since this machine's last call with `cursor`.

        A cursor's first call counts from each sample's upload. `on_change` gets each change in
        place of the result's list. The cursor moves only when the call returns, and with `peek`
        not at all. `wait` stays until the served models have judged every sample. With `local`,
        only red samples are looked at, and no connection is made.
        """
        reading = Reading(self.session, cursor)
        changes = reading.run(on_change, wait, local or self._is_offline)
        if not peek:
            reading.save()
        return changes

    @property
    def _is_offline(self) -> bool:
        return not (self.session.may_connect and self.session.home.has_joined)
