"""The loop of a watch: judge what arrives, ask again after a new model, and wait for the server."""

import hashlib
import logging
import math
import secrets
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import closing, nullcontext
from dataclasses import replace
from itertools import groupby
from pathlib import Path

from malkin_core.errors import (
    AuthenticationError,
    InputError,
    MalkinError,
    NoModelError,
    NotAgreedError,
    PasswordError,
    RateLimitError,
    StaleCodecError,
    UnavailableError,
    UnreadableFileError,
)
from malkin_core.readers.discovery import STANDARD_INPUT
from malkin_core.wire.coding import plain
from malkin_core.wire.verdicts import Verdict
from malkin_owner.results import Change, Result
from malkin_owner.watching.arrivals import Arrivals
from malkin_owner.watching.journal import Entry, Journal, Line, open_journal
from malkin_owner.watching.judging import Classifying, Judged, Models, model_name

OnLine = Callable[[Line], object]

MODELS_SECONDS = 10.0
_LONGEST_PAUSE_SECONDS = 15
_FORGETTING_SECONDS = 24 * 3600
# Enough to repay starting the processes that read them.
_FILES_A_ROUND = 10_000
_SAMPLES_A_ROUND = 500
_PASSING = UnavailableError, RateLimitError, StaleCodecError, NoModelError
# A file with one of these errors is read again after a restart, a first model or a new consent.
_CURABLE = NoModelError, NotAgreedError, StaleCodecError, PasswordError, UnreadableFileError

log = logging.getLogger(__name__)


def watch(
    folder: Path,
    judge: Classifying,
    on_line: OnLine,
    settle: float | None,
    once: bool,
    stop: threading.Event,
) -> None:
    if not folder.is_dir():
        raise UnreadableFileError(f"{folder} is not a folder")
    if settle is not None and not 0 <= settle < math.inf:
        raise InputError(f"--settle must be 0 or more seconds, not {settle}")
    settle = judge.settle_seconds if settle is None else settle
    home = judge.session.home
    with (
        open_journal(home, folder, judge.purpose) as journal,
        closing(Arrivals(folder, home.path, journal.stamps(), settle)) as arrivals,
    ):
        _Watcher(folder, judge, journal, arrivals, on_line, stop).run(once)


class _CallbackError(Exception):
    """Carries an error of `on_line` past the handlers that wait for the server."""


class _Watcher:
    def __init__(
        self,
        folder: Path,
        judge: Classifying,
        journal: Journal,
        arrivals: Arrivals,
        on_line: OnLine,
        stop: threading.Event,
    ) -> None:
        self._folder, self._judge, self._journal = folder, judge, journal
        self._arrivals, self._on_line, self._stop = arrivals, on_line, stop
        self._session = judge.session
        self._run_id = secrets.token_hex(4)
        self._models = Models({}, "")
        self._next_look_at_models = self._next_forgetting = 0.0

    def run(self, once: bool) -> None:
        try:
            self._hand_over()
            self._finish_backlog() if once else self._keep_watching()
        except _CallbackError as error:
            raise error.args[0] from None

    def _finish_backlog(self) -> None:
        self._arrivals.scan()
        while not self._stop.is_set():
            if not self._step(wait_for_writers=False):
                if not self._arrivals.is_waiting:
                    return
                time.sleep(0.05)

    def _keep_watching(self) -> None:
        failures, told = 0, ""
        while not self._stop.is_set():
            self._arrivals.listen()
            try:
                with nullcontext() if self._judge.local else self._session.connection.impatient():
                    self._step(wait_for_writers=True)
            except MalkinError as error:
                if not self._may_pass(error):
                    raise
                if str(error) != told:
                    log.warning("waiting, and trying again: %s", told := str(error))
                self._pause(min(2**failures, _LONGEST_PAUSE_SECONDS))
                failures += 1
                self._next_look_at_models = 0
            else:
                if failures:
                    log.warning("the server answers again")
                failures, told = 0, ""

    def _may_pass(self, error: MalkinError) -> bool:
        session = self._session
        if (
            isinstance(error, AuthenticationError)
            and session.home.credentials() != session.credentials
        ):
            # Another command has replaced the token.
            session.close()
            del session.credentials, session.connection
            return True
        return isinstance(error, _PASSING) or error.code == MalkinError.code

    def _pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while time.monotonic() < until and not self._stop.is_set():
            time.sleep(0.1)

    def _step(self, wait_for_writers: bool) -> bool:
        """Do a round of whatever is due, and return whether there was anything."""
        if time.monotonic() >= self._next_forgetting:
            self._journal.forget_old()
            self._next_forgetting = time.monotonic() + _FORGETTING_SECONDS
        if time.monotonic() >= self._next_look_at_models:
            models = self._judge.models()
            self._models = replace(models, readiness=f"{self._run_id} {models.readiness}")
            self._arrivals.again(self._journal.failed(self._models.readiness))
            self._judge.tell_changes(self._note_change)
            self._next_look_at_models = time.monotonic() + MODELS_SECONDS
        ready = self._arrivals.complete(_FILES_A_ROUND, wait_for_writers=wait_for_writers)
        self._journal.mark_gone(self._arrivals.gone)
        self._arrivals.gone.clear()
        self._handle(ready)
        return self._ask_again() or bool(ready)

    def _handle(self, ready: dict[str, str]) -> None:
        names = {}
        for name, stamp in ready.items():
            if self._journal.come_back(name, stamp):
                self._arrivals.done(name, stamp)
            else:
                names[str(self._path(name))] = name
        if not names:
            return
        if not self._judge.local:  # The owner may have changed the noise or the key meanwhile.
            session = self._session
            session.credentials = replace(
                session.home.credentials(), token=session.credentials.token
            )
        judged = self._judge.judge([Path(path) for path in names])
        unanswered = set(names.values())
        for path, results in groupby(judged, lambda one: _file_of(one[0].path, names)):
            name, found = names[path], list(results)
            unanswered.discard(name)
            # If it changed while it was read, it was not complete after all.
            now = self._arrivals.stamp(name)
            if now == ready[name] or (now is None and not found[0][0].error):
                self._record(name, ready[name], path, found)
            if self._stop.is_set():
                return
        for name in unanswered:  # Such as the table of labels, which is no sample.
            self._record(name, ready[name], "", [])

    def _record(self, name: str, stamp: str, path: str, judged: list[Judged]) -> None:
        before = {(one.member, one.identity): one for one in self._journal.entries_of(name)}
        entries, lines = [], []
        for result, tensor in judged:
            member, identity = result.path[len(path) :], _identity(result, tensor, stamp)
            model = model_name(result.kind, result.local) if result.kind and tensor else None
            state, line = self._models.states.get(model or "", ""), result.to_json()
            entries.append(Entry(name, member, identity, model, state, line, tensor))
            if (old := before.get((member, identity))) is None:
                lines.append(line)
            elif result.verdict:
                lines += _change(old.line, line)
        may_be_cured = any(isinstance(result.error, _CURABLE) for result, _ in judged)
        failed_under = self._models.readiness if may_be_cured else None
        self._journal.record(name, stamp, failed_under, entries, lines)
        self._arrivals.done(name, stamp)
        self._hand_over()

    def _ask_again(self) -> bool:
        """Ask about some tensors whose model has changed. Return whether there were any."""
        for model, state in self._models.states.items():
            if due := self._journal.due(model, state, _SAMPLES_A_ROUND):
                verdicts, read_again = self._judge.judge_again(due)
                self._update([replace(one, asked_under=state) for one in due], verdicts, read_again)
                self._arrivals.again(read_again)
                return True
        return False

    def _note_change(self, change: Change) -> None:
        if entries := self._journal.stored_as(change.id):
            self._update(entries, [change.verdict] * len(entries), ())

    def _update(
        self, entries: list[Entry], verdicts: Sequence[Verdict | None], read_again: Collection[str]
    ) -> None:
        updated, lines = [], []
        for entry, verdict in zip(entries, verdicts, strict=True):
            line = entry.line | {"path": f"{self._path(entry.name)}{entry.member}"}
            if verdict:
                line |= plain(verdict)
                lines += _change(entry.line, line | {"local": line["local"] or self._judge.local})
            updated.append(replace(entry, line=line))
        self._journal.update(updated, lines, read_again)
        self._hand_over()

    def _path(self, name: str) -> Path:
        path = self._folder / name
        return path.absolute() if path == STANDARD_INPUT else path

    def _hand_over(self) -> None:
        while not self._stop.is_set() and (line := self._journal.next_line()):
            number = line["number"]
            try:
                self._on_line(line)
            except Exception as error:
                raise _CallbackError(error) from error
            self._journal.handed_over(number)


def _change(old: Line, new: Line) -> list[Line]:
    """Return the line that tells of a changed family, if it has changed."""
    return [new | {"previous": old["family"]}] if new["family"] != old["family"] else []


def _file_of(path: str, files: Collection[str]) -> str:
    """Return the file that a sample came from. An archive's member is `archive.zip!member`."""
    while path and path not in files:
        path = path.rpartition("!")[0]
    return path


def _identity(result: Result, tensor: bytes | None, stamp: str) -> str:
    if result.error:
        size_and_time = stamp.rpartition(" ")[0]
        return f"{result.error.code} {size_and_time}"
    return result.sha256 or result.id or hashlib.sha256(tensor or b"").hexdigest()
