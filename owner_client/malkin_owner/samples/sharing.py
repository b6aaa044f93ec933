"""Follow the account's shared ledger, and add this machine's paths to it."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import TYPE_CHECKING

from malkin_core.errors import ConflictError, DamagedError, ForbiddenError, NotFoundError
from malkin_core.wire.coding import MAX_BATCH
from malkin_core.wire.shared_ledger import (
    MAX_PATHS,
    DamagedEntries,
    EntriesAdded,
    Entry,
    EntryPage,
    NewEntries,
    Reasons,
)
from malkin_owner.samples.batches import id_batches
from malkin_owner.state.session import OwnerSession
from malkin_owner.state.shared_paths import News, SharedPaths

if TYPE_CHECKING:
    from malkin_owner.state.sealing import Sealer

log = logging.getLogger(__name__)


class SharedLedger:
    """One command's use of the shared ledger. While it is not `is_on`, nothing is asked or sent.

    `refresh` is given the samples here whose entries were erased, to see if they are withdrawn.
    """

    def __init__(
        self, session: OwnerSession, refresh: Callable[[list[str]], object], is_on: bool
    ) -> None:
        self._session, self._refresh, self._is_on = session, refresh, is_on
        self._connection, self._key_check = session.connection, session.key.check
        self.here = SharedPaths(session.ledger)

    def exchange(self) -> None:
        """Fetch what is new since the last time, and send what is due."""
        with self._if_allowed():
            if self._is_on:
                self._pull()
                self._push()

    def give_reasons(self, is_red: Mapping[str, bool]) -> None:
        """Say which withdrawn samples turned red. All get a reason, so that none stands out."""
        with self._if_allowed():
            for part in id_batches(list(is_red)) if self._is_on else []:
                sealed = [(id_, self._sealer.seal_reason(id_, is_red[id_])) for id_ in part]
                self._connection.tell("POST", "/sync/reasons", Reasons(self._key_check, sealed))

    @contextmanager
    def _if_allowed(self) -> Iterator[None]:
        """Do without it if the server is older, the scope too low, or the key just replaced."""
        try:
            yield
        except (NotFoundError, ForbiddenError, ConflictError):
            self._is_on = False

    @cached_property
    def _sealer(self) -> "Sealer":
        # Most commands find nothing new, and start sooner without `cryptography`.
        from malkin_owner.state.sealing import Sealer

        return Sealer(self._session.key, self._session.credentials.name)

    def _pull(self) -> None:
        while True:
            start = self.here.position()
            page = self._connection.get("/sync/entries", EntryPage, after=start, limit=MAX_BATCH)
            if page.is_lost and start:
                self.here.start_again()
                continue
            if not page.entries:
                return
            news, damaged = self._open(page.entries)
            if damaged:
                self._discard(damaged)
            if recorded := self.here.recorded_here(news.erased):
                self._refresh(recorded)
            self.here.take(news, start, page.entries[-1].position)
            if len(page.entries) < MAX_BATCH and not damaged:
                return

    def _open(self, entries: list[Entry]) -> tuple[News, list[int]]:
        """Return what these entries say, and the positions of those that do not open."""
        news, damaged = News(), []
        for entry in entries:
            if entry.is_erasure:
                news.erased.add(entry.id)
                news.paths.pop(entry.id, None)
            if entry.sealed is None:
                continue
            try:
                if entry.is_erasure:
                    news.is_red[entry.id] = self._sealer.says_red(entry.id, entry.sealed)
                elif path := self._sealer.open_path(entry.id, entry.sealed):
                    news.paths.setdefault(entry.id, []).append((path, entry.user))
            except DamagedError:
                damaged.append(entry.position)
        return news, damaged

    def _discard(self, positions: list[int]) -> None:
        self._connection.tell("POST", "/sync/damaged", DamagedEntries(self._key_check, positions))
        log.warning(
            "%d entries of the shared ledger were damaged or altered on the server, and are "
            "discarded. The machines that uploaded those files will send their paths again",
            len(positions),
        )

    def _push(self) -> None:
        while True:
            start = end = self.here.position()
            if not (due := self.here.due(MAX_BATCH)):
                return
            offered = [path for path, is_red in due if not is_red]
            held = {path for path, is_red in due if is_red}
            is_behind = False
            if offered:
                sealed = [(path.id, self._sealer.seal_path(path)) for path in offered]
                request = NewEntries(self._key_check, sealed, start)
                answer = self._connection.post("/sync/entries", request, EntriesAdded)
                held.update(offered[index] for index in answer.refused)
                end, is_behind = answer.position or start, answer.position is None
                _warn_of_limit(answer.full)
            self.here.settle((path for path in offered if path not in held), held, start, end)
            # Only a machine that has read past its own entries notices if a restore loses them.
            if is_behind:
                self._pull()


def _warn_of_limit(ids: list[str]) -> None:
    if ids:
        log.warning(
            "colleagues see only the first %d paths of a sample, and %s has more", MAX_PATHS, ids[0]
        )
