"""Work out which stored sample a file is, and bring the server and the ledger into step on it."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from malkin_core.errors import ForbiddenError, NotFoundError
from malkin_core.wire.samples import FileClaims, KnownState, KnownStates, LookUp, WithdrawalRequest
from malkin_core.wire.states import SampleState
from malkin_owner.samples.batches import id_batches
from malkin_owner.samples.sharing import SharedLedger
from malkin_owner.state.keys import FOREIGN_KEY, FOREIGN_KEY_REMEDY
from malkin_owner.state.ledger import NO_PATH, Reference
from malkin_owner.state.session import OwnerSession
from malkin_owner.state.shared_paths import SharedPaths

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Tracked:
    """One sample, as the server holds it and as this ledger last saw it. Either may be None."""

    id: str
    file_id: str | None
    held: SampleState | None
    known: SampleState | None

    @cached_property
    def state(self) -> SampleState | None:
        """What is true of the sample, counting the changes that a restored backup has lost."""
        return self.held.merged(self.known) if self.held and self.known else self.held or self.known

    @property
    def is_held(self) -> bool:
        return self.held is not None and self.held.is_stored

    @property
    def is_stored(self) -> bool:
        return self.state is not None and self.state.is_stored

    @property
    def is_lost(self) -> bool:
        """Whether it should be on the server and is not."""
        return self.is_stored and not self.is_held

    @property
    def is_last_withdrawal_known(self) -> bool:
        """Whether the ledger has seen its latest withdrawal. Those of 0.1.0 have no time."""
        if self.known is None or self.state is None or self.state.is_stored:
            return False
        return self.known.withdrawn_at in (0, self.state.withdrawn_at)

    @property
    def needs_redoing(self) -> bool:
        return self.state != self.held and not self.is_lost


# Each sample by its id, with the target that stood for it.
Found = dict[str, tuple[Tracked, str]]


class Tracker:
    """Compares the server's record of samples with the ledger's, for the length of one command.

    It begins by exchanging paths with the shared ledger. In a dry run it changes nothing, and
    sends no sample's id.
    """

    def __init__(self, session: OwnerSession, *, dry_run: bool = False, warn: bool = True) -> None:
        self.connection, self.ledger, self.dry_run = session.connection, session.ledger, dry_run
        self.key, self.key_status = session.key, session.key_status()
        self._listed = _by_id(self.all_held()) if dry_run else {}
        self.shared = SharedLedger(session, self.refresh, self.key_status.matches and not dry_run)
        if not self.key_status.matches:
            if warn:
                log.warning("%s. %s", FOREIGN_KEY, FOREIGN_KEY_REMEDY)
            # This machine would no longer hear when its colleagues' paths are erased.
            if not dry_run and self.shared.here.position():
                self.shared.here.start_again()
        elif self.ledger.claimed_under() != self.key.check:
            self.claim(self.ledger.references())
            if not dry_run:
                self.ledger.set_claimed_under(self.key.check)
        self.shared.exchange()

    def all_held(self) -> list[SampleState]:
        return list(self.connection.pages("/sync/states", SampleState))

    def track(self, references: Sequence[Reference]) -> list[Tracked]:
        """Look up each reference on the server and in the ledger, by its file id or else its id."""
        pairs = [(r.id, r.file and self.key.file_id(r.file)) for r in references]
        ids = {id_ for pair in pairs for id_ in pair if id_}
        held = self._listed if self.dry_run else self._look_up(ids)
        known = self.ledger.states(ids | {held[id_].id for id_ in ids if id_ in held})
        found = []
        for own_id, file_id in pairs:
            on_server = held.get(file_id or "") or held.get(own_id or "")
            sample_id = on_server.id if on_server else own_id or file_id or ""
            seen = known.get(file_id or "") or known.get(sample_id) or known.get(own_id or "")
            found.append(Tracked(sample_id, file_id, on_server, seen))
        return found

    def catch_up(self, samples: Iterable[Tracked]) -> None:
        """Redo on the server what a restored backup undid, and note in the ledger what is new."""
        if self.dry_run:
            return
        samples = list(samples)
        redone = [KnownState.of(s.state) for s in samples if s.state and s.needs_redoing]
        for part in id_batches(redone):
            self.connection.tell("POST", "/sync/states", KnownStates(part))
        self.ledger.observe([s.held for s in samples if s.held and s.held != s.known])

    def refresh(self, ids: Collection[str]) -> dict[str, SampleState]:
        """Fetch the states of samples that a command has just changed, and note them."""
        held = self._look_up(ids)
        self.ledger.observe(set(held.values()))
        return held

    def erase(self, found: Found) -> list[str]:
        """Withdraw samples, note it in the ledger, and return the ids of those that were held.

        The server's own count cannot tell that: it is 0 for a request that had to be repeated.
        """
        erased = []
        for part in id_batches(sorted(found)):
            self.connection.tell("POST", "/withdrawals", WithdrawalRequest(part))
            samples = [found[id_] for id_ in part]
            named_as = {
                id_: target
                for sample, target in samples
                for id_ in (sample.id, sample.file_id, sample.state and sample.state.file_id)
                if id_
            }
            # Withdrawing a sample once more does not make it less red.
            still_red = self.shared.here.turned_red([s.id for s, _ in samples if not s.is_held])
            self.shared.give_reasons(
                {id_: target == NO_PATH or id_ in still_red for id_, target in named_as.items()}
            )
            held = self.refresh(named_as)
            self.ledger.set_withdrawn_as(named_as)
            erased += [s.id for s, _ in samples if s.is_held and not held[s.id].is_stored]
        return erased

    def claim(self, references: Sequence[Reference]) -> None:
        """Tell the server which file each of these samples is. It splits what 0.1.0 merged."""
        files = [(r.id, r.file, self.key.file_id(r.file)) for r in references if r.id and r.file]
        sharing = Counter(sample_id for sample_id, _, _ in files)
        if merged := sum(count for count in sharing.values() if count > 1):
            log.warning(
                "an earlier release merged %d files with equal tensors. Each becomes a sample of "
                "its own, with the strictest TLP that any of them may have had: check their "
                "families and TLP in `owner list`",
                merged,
            )
        for part in [] if self.dry_run else id_batches(files):
            pairs = [(sample_id, file_id) for sample_id, _, file_id in part]
            self.connection.tell("POST", "/sync/files", FileClaims(self.key.check, pairs))
            held = self._look_up({file_id for _, file_id in pairs})
            self.ledger.set_ids({file: held[id_].id for _, file, id_ in part if id_ in held})
            self.ledger.observe(set(held.values()))

    def _look_up(self, ids: Collection[str]) -> dict[str, SampleState]:
        return _by_id(
            state
            for part in id_batches(sorted(ids))
            for state in self.connection.post("/sync/look-up", LookUp(part), list[SampleState])
        )


def follow_colleagues(session: OwnerSession) -> bool:
    """Bring the paths here up to date with the shared ledger. Return whether it had any news."""
    here = SharedPaths(session.ledger)
    before = here.position()
    # A token that may only classify gets no entries, and a 0.1.0 server has none.
    with suppress(ForbiddenError, NotFoundError):
        Tracker(session, warn=False)
    return here.position() != before


def _by_id(states: Iterable[SampleState]) -> dict[str, SampleState]:
    """Index states by id and by file id. A stored sample outranks a withdrawn id."""
    stored_last = sorted(states, key=lambda state: state.is_stored)
    return {id_: state for state in stored_last for id_ in (state.id, state.file_id) if id_}
