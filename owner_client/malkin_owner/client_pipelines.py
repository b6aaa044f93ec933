"""The client's method for watching a folder."""

import threading
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from malkin_core.readers.passwords import Password, trying
from malkin_owner.results import UploadOptions
from malkin_owner.state.session import OwnerSession

if TYPE_CHECKING:
    from malkin_owner.watching.watcher import OnLine


class PipelinesMethods:
    session: OwnerSession
    _password: Password

    if TYPE_CHECKING:

        def _is_local(self, local: bool | None) -> bool: ...

    def watch(
        self,
        folder: str | Path,
        on_line: "OnLine",
        *,
        upload: bool = False,
        local: bool | None = None,
        settle: float | None = None,
        once: bool = False,
        stop: threading.Event | None = None,
        **options: Unpack[UploadOptions],
    ) -> None:
        """Judge each file that arrives in a folder, and call `on_line` with each line, as a dict.

        Nothing is stored without `upload`, which takes the options of `Client.upload`. A file is
        read once it has not changed for `settle` seconds. This returns when `stop` is set or,
        with `once`, when nothing is left to do. If `on_line` raises, the next watch of this
        folder begins with that line.
        """
        from malkin_owner.watching.judging import Classifying, Uploading
        from malkin_owner.watching.watcher import watch

        if upload:
            judge: Classifying = Uploading(self.session, Path(folder), options, bool(local))
        else:
            judge = Classifying(self.session, options, self._is_local(local))
        with trying(self._password):
            watch(Path(folder), judge, on_line, settle, once, stop or threading.Event())
