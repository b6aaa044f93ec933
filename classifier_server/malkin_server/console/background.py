"""Answers that take seconds on a large store. A page waits briefly for one, then polls."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Depends, Request

T = TypeVar("T")

# Under uploads that never pause, slow work rests this many times as long as it took.
_REST = 10
_SLOW_SECONDS = 0.2


@dataclass(frozen=True)
class Answer(Generic[T]):
    """The result of slow work. While `pending`, `value` is the previous result, if any.

    A `stale` value lacks later changes, which wait until the work has rested.
    """

    value: T | None
    pending: bool
    stale: bool = False

    @property
    def poll_seconds(self) -> int:
        """When a page that shows this should look again, or 0 for never."""
        return 1 if self.pending else 4 if self.stale else 0


@dataclass
class _Run:
    setting: object
    revision: int
    awaited_until: float
    previous: Any
    rests_until: float = math.inf  # Until the work has succeeded.
    future: Future[Any] = field(init=False)


class Background:
    """Runs each named piece of slow work in a thread, and keeps its latest result."""

    def __init__(self, patience_seconds: float = 0.03) -> None:
        self._patience = patience_seconds
        self._threads = ThreadPoolExecutor(4, "console")
        self._lock = threading.Lock()
        self._runs: dict[str, _Run] = {}

    def get(self, name: str, setting: object, revision: int, work: Callable[[], T]) -> Answer[T]:
        """Return the result of `work`, and run it again if the result is out of date.

        With a new `setting`, the last result is wrong and is dropped. With a new `revision`, it
        is only old, and is shown until the next one is ready.
        """
        with self._lock:
            run = self._runs.get(name)
            if run is None or run.setting != setting:
                run = self._runs[name] = self._start(setting, revision, work, None)
            elif run.revision != revision and run.rests_until <= time.monotonic():
                run = self._runs[name] = self._start(setting, revision, work, run.future.result())
        if not wait([run.future], max(0, run.awaited_until - time.monotonic())).done:
            return Answer(run.previous, pending=True)
        if run.future.exception():
            self._runs.pop(name, None)
        return Answer(run.future.result(), pending=False, stale=run.revision != revision)

    def latest(self, name: str, setting: object) -> Any:
        """Return what `get` would show now, or None, without starting any work."""
        run = self._runs.get(name)
        if run is None or run.setting != setting:
            return None
        is_ready = run.future.done() and not run.future.exception()
        return run.future.result() if is_ready else run.previous

    def _start(
        self, setting: object, revision: int, work: Callable[[], object], previous: object
    ) -> _Run:
        def timed() -> object:
            started, value, ended = time.monotonic(), work(), time.monotonic()
            took = ended - started
            run.rests_until = ended + (_REST * took if took > _SLOW_SECONDS else 0)
            return value

        run = _Run(setting, revision, time.monotonic() + self._patience, previous)
        run.future = self._threads.submit(timed)
        return run


async def _background(request: Request) -> Background:
    background: Background = request.app.state.console_background
    return background


TheBackground = Annotated[Background, Depends(_background)]
