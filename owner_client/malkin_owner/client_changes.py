"""The client's method for changed verdicts."""

from collections.abc import Callable

from malkin_owner.results import DEFAULT_CURSOR, Change, Changes
from malkin_owner.samples.changes import Reading
from malkin_owner.state.session import OwnerSession


class ChangesMethods:
    session: OwnerSession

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
        session = self.session
        reading = Reading(session, cursor)
        local = local or not (session.may_connect and session.home.has_joined)
        changes = reading.run(on_change, wait, local)
        if not peek:
            reading.save()
        return changes
