"""Find the files in a folder that are new or changed, and completely written.

The system's events make this quick. Scans make it complete, since events can be lost and a
network folder sends none. A file is named by its path below the folder.
"""

import logging
import os
import re
import stat
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import watchfiles

from malkin_core.readers.apps import MANIFEST
from malkin_core.readers.archives import is_hidden
from malkin_core.readers.discovery import find_inputs

SCAN_SECONDS = 5.0
_TICK_SECONDS = 0.1
# Scans of a large folder are spaced by this many times what one takes.
_SCAN_SPACING = 20
_PARTIAL = re.compile(r"(\.(part|partial|filepart|crdownload|download|!qb)|~)($|[/\\])", re.I)
# Programs write to such names before they rename, but malware also bears them for good.
_TEMPORARY = re.compile(r"\.te?mp($|[/\\])", re.I)
TEMPORARY_SECONDS = 600
_APP_MARKS = ("apktool.yml", MANIFEST, "toc.pb")

log = logging.getLogger(__name__)


class Arrivals:
    """`handled` has the stamp of each file that is there and needs no more work.

    A stamp is text that changes whenever its file does. The caller empties `gone`.
    """

    def __init__(self, folder: Path, home: Path, handled: dict[str, str], settle: float) -> None:
        self._folder, self._settle = folder.resolve(), settle
        self._home = os.path.join(home.resolve(), "")  # noqa: PTH118  (it ends in a separator)
        self._prefix = os.path.join(self._folder, "")  # noqa: PTH118
        self.handled = handled
        self.gone: set[str] = set()
        self._waiting: dict[str, tuple[str, float]] = {}  # The stamp, and since when.
        self._events: Generator[Any, None, None] | None = None
        self._next_scan = self._earliest_scan = 0.0
        self._complaints: set[str] = set()

    @property
    def is_waiting(self) -> bool:
        return bool(self._waiting)

    def listen(self) -> None:
        """Wait a moment for events, and scan if that is due."""
        is_due = time.monotonic() >= self._next_scan
        if is_due and self._events is None:
            tick = int(1000 * _TICK_SECONDS)
            self._events = watchfiles.watch(
                self._folder,
                watch_filter=None,
                debounce=tick,
                rust_timeout=tick,
                yield_on_timeout=True,
                force_polling=False,
                ignore_permission_denied=True,
            )
        for path in self._changed_paths():
            self._notice(path)
        if is_due:
            self.scan()

    def scan(self) -> None:
        started = time.monotonic()
        if os.access(self._folder, os.R_OK):
            found = {str(path)[len(self._prefix) :] for path in find_inputs([self._folder])}
            for name in found:
                self._look_at(name)
            for name in (self.handled.keys() | self._waiting.keys()) - found:
                self._forget(name)
        else:
            self._complain(f"cannot read the folder {str(self._folder)!r}: waiting for it")
        now = time.monotonic()
        self._earliest_scan = now + (now - started)
        self._next_scan = now + max(SCAN_SECONDS, _SCAN_SPACING * (now - started))

    def complete(self, limit: int, *, wait_for_writers: bool = True) -> dict[str, str]:
        """Return up to `limit` files that seem completely written, with their stamps."""
        now, ready = time.monotonic(), {}
        settled = [name for name, (_, at) in self._waiting.items() if now - at >= self._settle]
        writing = _open_for_writing() if settled else set()
        for name in sorted(settled):
            stamp = self._waiting[name][0]
            if self.stamp(name) != stamp:
                self._look_at(name)
            elif self._prefix + name not in writing:
                ready[name] = stamp
                if len(ready) == limit:
                    break
            elif wait_for_writers:
                self._waiting[name] = stamp, now + max(0, 1 - self._settle)
            else:
                del self._waiting[name]
        return ready

    def done(self, name: str, stamp: str) -> None:
        self.handled[name] = stamp
        self._waiting.pop(name, None)

    def again(self, names: Iterable[str]) -> None:
        """Offer these files once more, if they are still there."""
        for name in names:
            if stamp := self.handled.pop(name, None):
                self._waiting[name] = stamp, time.monotonic() - self._settle

    def stamp(self, name: str) -> str | None:
        """Return None for what is no input, or not yet."""
        path = self._prefix + name
        if _PARTIAL.search(name) or path.startswith(self._home):
            return None
        try:
            status = os.stat(path)  # noqa: PTH116  (a Path would double the time of a scan)
            if _TEMPORARY.search(name) and time.time() - status.st_ctime < TEMPORARY_SECONDS:
                return None
            if stat.S_ISREG(status.st_mode):
                return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
            return _app_stamp(Path(path), is_top=not name) if stat.S_ISDIR(status.st_mode) else None
        except OSError:
            return None

    def close(self) -> None:
        if self._events:
            self._events.close()

    def _changed_paths(self) -> set[str]:
        if not self._events:
            time.sleep(_TICK_SECONDS)
            return set()
        try:
            return {path for _, path in next(self._events)}
        except (OSError, RuntimeError) as error:  # Too many subfolders, or a name not in UTF-8.
            self._complain(f"the folder's events failed, so scans find its files: {error!r}")
            self._events = None
            return set()

    def _notice(self, path: str) -> None:
        name = path[len(self._prefix) :]
        if any(map(is_hidden, Path(name).parts)) or path.startswith(self._home):
            return
        is_linked = os.path.realpath(path) != path
        if is_linked or os.path.isdir(path) or self._may_be_part_of_app(name):  # noqa: PTH112
            self._next_scan = min(self._next_scan, self._earliest_scan)
        else:
            self._look_at(name)

    def _may_be_part_of_app(self, name: str) -> bool:
        """Only a scan can tell which files make up an app, which is one sample."""
        marks = (self._folder / up / mark for up in Path(name).parents for mark in _APP_MARKS)
        return name.endswith(".apk") or any(map(os.path.exists, marks))

    def _look_at(self, name: str) -> None:
        stamp = self.stamp(name)
        if stamp is None:
            self._forget(name)
        elif stamp == self.handled.get(name):
            self._waiting.pop(name, None)
        elif name not in self._waiting or self._waiting[name][0] != stamp:
            self._waiting[name] = stamp, time.monotonic()

    def _forget(self, name: str) -> None:
        self._waiting.pop(name, None)
        self.handled.pop(name, None)
        self.gone.add(name)

    def _complain(self, text: str) -> None:
        if text not in self._complaints:
            self._complaints.add(text)
            log.warning("%s", text)


def _app_stamp(folder: Path, is_top: bool) -> str | None:
    """Stamp a folder that is an input: an app's, or one that cannot be listed."""
    # The watched folder is also listed when it merely has no files.
    if is_top and not any(one.is_file() and not is_hidden(one.name) for one in folder.iterdir()):
        return None
    statuses = [path.lstat() for path in (folder, *folder.rglob("*"))]
    size, changed = sum(s.st_size for s in statuses), max(s.st_ctime_ns for s in statuses)
    return f"{size} {len(statuses)} {changed}"


def _open_for_writing() -> set[str]:
    """Return the files that programs are writing, as far as Linux shows them to this user."""
    paths = set()
    for process in _entries("/proc"):
        for link in _entries(f"{process.path}/fd") if process.name.isdecimal() else ():
            with suppress(OSError):
                if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    paths.add(os.readlink(link))  # noqa: PTH115
    return paths


def _entries(folder: str) -> Iterator[os.DirEntry[str]]:
    with suppress(OSError), os.scandir(folder) as entries:
        yield from entries
