"""Get verdicts on watched files, by classifying or by uploading them, and later get them again."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from malkin_core.errors import InputError, MalkinError, WrongOptionError
from malkin_core.kinds import Kind
from malkin_core.labels.labelling import labelling
from malkin_core.labels.names import clean_family
from malkin_core.wire.states import Tlp
from malkin_core.wire.training import ModelSummary
from malkin_core.wire.verdicts import Verdict
from malkin_owner.results import Change, Result, UploadOptions
from malkin_owner.samples import classifying, pulling
from malkin_owner.samples.changes import Reading
from malkin_owner.samples.tracking import follow_colleagues
from malkin_owner.samples.uploading import Uploader
from malkin_owner.state.agreement import Agreement
from malkin_owner.state.session import OwnerSession
from malkin_owner.watching.journal import Entry

Judged = tuple[Result, bytes | None]


def model_name(kind: Kind, local: bool) -> str:
    return f"portable {kind}" if local else f"served {kind}"


@dataclass(frozen=True)
class Models:
    """`states` has, by `model_name`, text that changes whenever that model's verdicts can.

    `readiness` changes when a file that failed for want of a model or of consent may succeed.
    """

    states: dict[str, str]
    readiness: str


class Classifying:
    """Stores nothing on the server. The tensors stay in the journal, to ask about them again."""

    purpose = "classify"
    settle_seconds = 2.0

    def __init__(self, session: OwnerSession, options: UploadOptions, local: bool) -> None:
        if unknown := options.keys() - UploadOptions.__annotations__.keys():
            raise TypeError(f"a watch has no option {min(unknown)!r}")
        self.session, self.local, self._options = session, local, options
        self._check_options()

    def models(self) -> Models:
        states, codecs = {}, []
        if not self.local:
            for model in self.session.connection.get("/models", list[ModelSummary]):
                if model.serving:
                    # The names change without a new version when the admin renames a family.
                    about = model.version, model.created_at, model.families
                    states[model_name(model.kind, False)] = _digest(about)
                    codecs.append(model.codec)
            pulling.refresh_if_due(self.session)
        for kind in Kind:
            if portable := self.session.models.find(kind):
                states[model_name(kind, True)] = _digest((portable.version, portable.created_at))
                codecs.append(portable.codec.id)
                if self.local:
                    states[model_name(kind, False)] = states[model_name(kind, True)]
        return Models(states, _digest((codecs, Agreement.load(self.session.home))))

    def judge(self, paths: Sequence[Path]) -> Iterator[Judged]:
        format, kind = self._options.get("format"), self._options.get("kind")
        if not self.local:
            follow_colleagues(self.session)  # They may have turned one of these red.
        return classifying.judged_tensors(
            self.session, paths, format, kind and Kind(kind), self.local
        )

    def judge_again(self, entries: list[Entry]) -> tuple[list[Verdict | None], set[str]]:
        """Return the verdicts on one model's samples, and the files that must be read again."""
        # A tensor that was made to stay here has no noise, and must never be sent.
        local = self.local or entries[0].line["local"]
        if not local:
            follow_colleagues(self.session)
        router = classifying.Router.open(self.session, local)
        usable = {}
        for row, entry in enumerate(entries):
            if entry.tensor and not (router.red and router.red.covers_file(entry.line["sha256"])):
                with suppress(MalkinError):  # The model reads another codec by now.
                    router.kind_of_saved(entry.tensor)
                    usable[row] = entry.tensor
        verdicts = classifying.judge(self.session, local, list(usable.values()))
        found = dict(zip(usable, verdicts, strict=True))
        read_again = {entry.name for row, entry in enumerate(entries) if row not in found}
        return [found.get(row) for row in range(len(entries))], read_again

    def tell_changes(self, on_change: Callable[[Change], object]) -> None:
        """Tell of the changed verdicts on stored samples, of which classifying leaves none."""

    def _check_options(self) -> None:
        for name, value in self._options.items():
            if value not in (None, False) and name not in ("format", "kind"):
                raise WrongOptionError(f"--{name.replace('_', '-')} needs --upload")


class Uploading(Classifying):
    """Stores the samples, and follows their verdicts as `owner changes` does."""

    purpose = "upload"
    # Half a file that is stored does more harm than half a file that is classified.
    settle_seconds = 5.0

    def __init__(
        self, session: OwnerSession, folder: Path, options: UploadOptions, local: bool
    ) -> None:
        is_red = options.get("tlp") == Tlp.RED
        if local and not is_red:
            raise WrongOptionError("--upload sends samples: with --local, add --tlp red")
        super().__init__(session, options, is_red)
        self._cursor = f"watch {_digest(str(folder.resolve()))}"
        self._not_a_family = None
        if options.get("family_from_dir"):
            with suppress(InputError):
                self._not_a_family = clean_family(folder.name)

    def judge(self, paths: Sequence[Path]) -> Iterator[Judged]:
        uploader = Uploader(
            self.session, paths, self._options, unattended=True, not_a_family=self._not_a_family
        )
        return ((result, None) for result in uploader.run())

    def tell_changes(self, on_change: Callable[[Change], object]) -> None:
        reading = Reading(self.session, self._cursor)
        reading.run(on_change, wait=False, local=self.local)
        reading.save()

    def _check_options(self) -> None:
        given = self._options
        labelling(given.get("family"), given.get("family_from_dir", False), given.get("labels"))


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]
