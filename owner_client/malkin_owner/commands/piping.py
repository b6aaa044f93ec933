"""Print lines so as to learn whether a pipe's reader, such as `head`, stopped before the last."""

import errno
import os
import select
import stat
import sys
import time
from array import array
from collections.abc import Callable
from typing import Generic, TypeVar

Item = TypeVar("Item")

# A script may wait for the command to end before it reads anything.
_PATIENCE_SECONDS = 3.0
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.000_02, 0.01


class Delivery(Generic[Item]):
    """Prints items. In a pipe, the last one waits until the reader has taken all the others.

    A reader takes whole blocks, so it may take more lines than it shows. But it asks for another
    block only if it wants more.
    """

    def __init__(self, show: Callable[[Item], object]) -> None:
        self._show = show
        self._held: list[Item] = []
        self._is_pipe = is_pipe()

    def __call__(self, item: Item) -> None:
        self._show_held()
        self._held.append(item)
        if not self._is_pipe:
            self._show_held()

    def finish(self) -> None:
        """Print the last item. Raise `BrokenPipeError` if the reader has left without it."""
        if self._held:
            is_reading = wait_until_read()
            self._show_held()
            if is_reading:
                wait_until_read()

    def _show_held(self) -> None:
        if self._held:
            self._show(self._held.pop())


def is_pipe() -> bool:
    try:
        return sys.platform == "linux" and stat.S_ISFIFO(os.fstat(sys.stdout.fileno()).st_mode)
    except OSError:  # The output is no file at all.
        return False


def wait_until_read() -> bool:
    """Return whether the reader emptied the pipe in time. If it left, raise `BrokenPipeError`."""
    import fcntl  # Windows has neither of these.
    import termios

    closing = select.poll()
    closing.register(sys.stdout, select.POLLERR)
    deadline, unread = time.monotonic() + _PATIENCE_SECONDS, array("i", [0])
    pause = _FIRST_PAUSE_SECONDS
    while time.monotonic() < deadline:
        has_left = closing.poll(0)
        fcntl.ioctl(sys.stdout, termios.FIONREAD, unread)
        if not unread[0]:
            return True
        if has_left:
            raise BrokenPipeError(errno.EPIPE, os.strerror(errno.EPIPE))
        time.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
    return False
