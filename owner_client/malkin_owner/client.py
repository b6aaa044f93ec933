"""The Python client, which the `owner` command uses too. The subpackages do its work.

A method whose subpackage is slow to load imports it when called, so that the rest start quickly.
"""

import hashlib
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import date
from functools import wraps
from os import PathLike
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any, Concatenate, ParamSpec, Self, TypeVar, Unpack
from urllib.parse import quote

from msgspec import UNSET

from malkin_core.codecs.tensor import check_level
from malkin_core.errors import ConflictError, InputError, MalkinError, NotFoundError
from malkin_core.kinds import Kind
from malkin_core.labels.labelling import Paths, labelling, list_inputs
from malkin_core.labels.names import typed_family
from malkin_core.readers import read_sample
from malkin_core.readers.passwords import Password, each_trying, trying
from malkin_core.sample import Sample
from malkin_core.wire.accounts import OwnAccount, Token
from malkin_core.wire.filters import SampleFilter
from malkin_core.wire.portable import PortableChoice
from malkin_core.wire.samples import KeyCheck, Withdrawal
from malkin_core.wire.states import Tlp
from malkin_core.wire.verdicts import DEFAULT_CLUSTER_SIZE, Verdict
from malkin_owner.notes import Notes
from malkin_owner.results import (
    DEFAULT_CURSOR,
    NEIGHBOURS,
    PAIRS,
    Change,
    Changes,
    Check,
    Clusters,
    Explanation,
    ExportFormat,
    ModelInfo,
    Neighbour,
    OnResult,
    OwnQuarantine,
    OwnSample,
    Proposal,
    Result,
    SyncReport,
    UploadOptions,
)
from malkin_owner.samples import classifying, disputes, pulling, saved, stored
from malkin_owner.samples.changes import Reading, note_red_verdicts
from malkin_owner.samples.disputes import OwnDispute
from malkin_owner.samples.encoding import Encoder, encode_offline
from malkin_owner.state.agreement import Agreement
from malkin_owner.state.home import Credentials, OwnerHome
from malkin_owner.state.keys import AccountKey
from malkin_owner.state.session import OwnerSession
from malkin_owner.team import Team

if TYPE_CHECKING:
    from malkin_core.transport import Connection
    from malkin_core.wire.rounds import Round
    from malkin_owner.rounds.holdings import Progress
    from malkin_owner.watching.watcher import OnLine

# A path, a file's contents, or an open file, which is read from where it stands and left open.
OneSample = str | Path | bytes | bytearray | memoryview | IO[bytes] | IO[str]


_Arguments = ParamSpec("_Arguments")
_Returned = TypeVar("_Returned")


def _opens_archives(
    method: Callable[Concatenate["Client", _Arguments], _Returned],
) -> Callable[Concatenate["Client", _Arguments], _Returned]:
    """Try the client's passwords on the archives that a method reads."""

    @wraps(method)
    def with_passwords(
        self: "Client", /, *args: _Arguments.args, **named: _Arguments.kwargs
    ) -> _Returned:
        with trying(self._password):
            return method(self, *args, **named)

    return with_passwords


class Client:
    """An owner's link to its server. `home` defaults to `MALKIN_OWNER_HOME`.

    `password` is one or several to try on archives, besides `infected`. It is never stored.
    `format` and `kind` override what a file's content suggests. Failures raise `MalkinError`,
    except that methods for many files put each file's own error in its `Result`.
    A method with `local=True` makes no connection, and never falls back to the server; its
    default is set by `set_local`. A client with `local=True` never connects, and need not join.
    `team` has the methods on users and invitations, and `notes` those on notes to holders.
    `session`, `home`, `credentials`, `connection`, `ledger` and `encoder` are internal.
    """

    def __init__(
        self,
        home: str | Path | None = None,
        *,
        password: Password = None,
        local: bool | None = None,
    ) -> None:
        self._password = password
        self.session = OwnerSession(OwnerHome.at(home), may_connect=not local)
        self.home, self.ledger = self.session.home, self.session.ledger
        self.team, self.notes = Team(self.session), Notes(self.session)
        self._local = local
        if not self._is_local(None):
            self.session.credentials = self.home.credentials()

    def _is_local(self, local: bool | None) -> bool:
        choices = local, self._local
        return next((c for c in choices if c is not None), self.home.is_local_by_default)

    def _is_ledger_only(self, local: bool | None) -> bool:
        """Lists and exports are not questions about a sample, so the setting leaves them whole."""
        return bool(self._local or not self.home.has_joined) if local is None else local

    @property
    def credentials(self) -> Credentials:
        return self.session.credentials

    @property
    def connection(self) -> "Connection":
        return self.session.connection

    def encoder(self) -> Encoder:
        return Encoder.fetch(self.session)

    @classmethod
    def join(cls, invitation: str, home: str | Path | None = None) -> Self:
        """Use an invitation, and keep the credentials in `home`.

        Joining for the first time agrees to the server's present codecs or, with a colleague's
        invitation, only to what that colleague had agreed: see `what_leaves`.
        """
        from malkin_owner.state.joining import join

        folder = OwnerHome.at(home)
        is_new = not folder.has_joined
        is_colleague = join(folder, invitation)
        client = cls(home)
        if is_new and not is_colleague:
            with suppress(MalkinError):  # The invitation is spent. The owner can be asked later.
                client.agree()
        pulling.refresh(client.session)
        return client

    def what_leaves(self) -> str:
        """Say in plain words what this machine has agreed to send."""
        return Agreement.load(self.home).describe()

    def proposals(self) -> list[Proposal]:
        """Return what the server's codecs would send beyond what was agreed."""
        return self.encoder().proposals()

    def agree(self, proposals: Iterable[Proposal] | None = None) -> None:
        """Accept these proposals, or all that there are now."""
        wanted = self.proposals() if proposals is None else proposals
        Agreement.load(self.home).widened((p.kind, p.bounds) for p in wanted).save(self.home)

    @_opens_archives
    def classify(
        self,
        path: OneSample,
        *,
        format: str | None = None,
        kind: Kind | None = None,
        local: bool | None = None,
    ) -> Verdict:
        """Return the verdict on one sample, or on a tensor from `encode`. Nothing is stored.

        A red sample is always judged here.
        """
        given, local = _path_or_contents(path), self._is_local(local)
        router = classifying.Router.open(self.session, local)
        found = given if isinstance(given, bytes) else saved.saved_tensor(given)
        if found and saved.is_tensor(found) and format is None:
            router.kind_of_saved(tensor := found)
        else:
            sample = _read(given, format, kind)
            tensor, local = router.for_verdict(sample, _sha256(given) if router.red else None)
        return classifying.judge(self.session, local, [tensor])[0]

    @_opens_archives
    def classify_many(
        self,
        paths: Paths,
        *,
        format: str | None = None,
        kind: Kind | None = None,
        explain: bool = False,
        on_result: OnResult | None = None,
        local: bool | None = None,
    ) -> list[Result]:
        """Classify files, folders and archives on every core, or one by one to `explain` them."""
        work = classifying.classify_files
        if explain:
            from malkin_owner.analysis.explaining import explain_files as work
        inputs, local = list_inputs(paths), self._is_local(local)
        results = _collect(work(self.session, inputs, format, _as_kind(kind), local), on_result)
        if not local:
            pulling.refresh_if_due(self.session)
        return results

    @_opens_archives
    def upload(
        self, paths: Paths, *, on_result: OnResult | None = None, **options: Unpack[UploadOptions]
    ) -> list[Result]:
        """Store samples and return their verdicts. A new sample is amber unless `tlp` says else.

        The options are `family`, `family_from_dir`, `labels`, `tlp`, `format` and `kind`.
        For a sample that is already stored, a family or TLP that is left out stays as it is.
        A sample that merely lies in one of these folders keeps a stricter TLP, and is passed over
        if it was withdrawn. A red sample is only recorded here, and judged by the portable model.
        """
        from malkin_owner.samples.uploading import Uploader

        results = _collect(Uploader(self.session, paths, options).run(), on_result)
        note_red_verdicts(self.session, results)
        if options.get("tlp") != Tlp.RED:
            pulling.refresh_if_due(self.session)
        return results

    def preview_upload(
        self, paths: Paths, *, on_result: OnResult | None = None, **options: Unpack[UploadOptions]
    ) -> Iterator[tuple[str, dict[str, Any]] | Result]:
        """Yield each path with all that `upload` would send of it, or a `Result` if nothing.

        `on_result` gets the result that `upload` is expected to give, without a verdict.
        """
        from malkin_owner.samples.uploading import Uploader

        uploader = Uploader(self.session, paths, options, dry_run=True)
        return each_trying(self._password, uploader.preview(on_result))

    @_opens_archives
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
        watch(Path(folder), judge, on_line, settle, once, stop or threading.Event())

    @_opens_archives
    def encode(
        self,
        path: OneSample,
        *,
        format: str | None = None,
        kind: Kind | None = None,
        for_verdict: bool = False,
        local: bool | None = None,
    ) -> bytes:
        """Return the exact tensor that an upload of this file would send, or else a verdict."""
        sample = _read(path, format, kind)
        if self._is_local(local):
            return encode_offline(self.session, sample, for_verdict)
        encoder = self.encoder()
        return encoder.for_verdict(sample) if for_verdict else encoder.for_upload(sample)

    @_opens_archives
    def samples(
        self,
        targets: Paths | None = None,
        *,
        family: str | None = None,
        verdict: str | None = None,
        tlp: Tlp | None = None,
        since: date | str | None = None,
        until: date | str | None = None,
        local: bool | None = None,
    ) -> list[OwnSample]:
        """Return the stored and the red samples that meet all that is given, oldest first.

        `targets` are ids, hashes or paths, as for `find`.
        `family` is the label, and `verdict` the model's name; either may be "unknown". `since` and
        `until` are days or times of upload, both included, and in UTC unless they name a zone.
        With `local`, the samples are the ledger's and the verdicts the portable model's.
        """
        first, last = (None if day is None else str(day) for day in (since, until))
        chosen = SampleFilter(family, verdict, tlp and Tlp(tlp), first, last)
        local = self._is_ledger_only(local)
        ids = None if targets is None else set(stored.find(self.session, targets, local))
        if local:
            return stored.judged_here(self.session, stored.in_ledger(self.session, ids), chosen)
        return stored.own_samples(self.session, ids, chosen)

    def changes(
        self,
        cursor: str = DEFAULT_CURSOR,
        *,
        on_change: Callable[[Change], object] | None = None,
        on_end: Callable[[], object] | None = None,
        peek: bool = False,
        wait: bool = False,
        local: bool | None = None,
    ) -> Changes:
        """Return the samples whose verdict changed since this machine's last call with `cursor`.

        A cursor's first call counts from each sample's upload. `on_change` gets each change in
        place of the result's list, and `on_end` is called after the last. The cursor moves only
        if neither raises, and with `peek` not at all. `wait` stays until the served models have
        judged every sample. With `local`, only red samples are looked at, and nothing connects.
        """
        reading = Reading(self.session, cursor)
        changes = reading.run(on_change, wait, self._is_ledger_only(local))
        if on_end:
            on_end()
        if not peek:
            reading.save()
        return changes

    @_opens_archives
    def find(self, targets: Paths) -> list[str]:
        """Return the ids that these ids, files or folders stand for. The files may have gone."""
        return stored.find(self.session, targets, self._is_ledger_only(None))

    @_opens_archives
    def relabel(
        self,
        targets: Paths,
        family: str | None,
        *,
        tlp: Tlp | None = None,
        any_machine: bool = False,
    ) -> int:
        """Give samples another family (None for none), and perhaps a TLP. Return their number.

        A path that this machine has too covers other machines' uploads only with `any_machine`,
        here and in `set_tlp` and `withdraw`.
        """
        return stored.change(self.session, targets, typed_family(family), tlp, any_machine)

    @_opens_archives
    def set_tlp(self, targets: Paths, tlp: Tlp, *, any_machine: bool = False) -> int:
        """Give samples another TLP, and return their number.

        Turning red withdraws a sample and keeps it here. Turning amber or green uploads it.
        """
        return stored.change(self.session, targets, UNSET, tlp, any_machine)

    @_opens_archives
    def withdraw(
        self,
        targets: Paths,
        *,
        wait: bool = False,
        confirm: stored.Confirm | None = None,
        any_machine: bool = False,
    ) -> list[str]:
        """Erase samples from the server and the ledger. Return the ids of those that it held.

        `confirm` is first given each id with whether the server holds it, and may raise to stop.
        `wait` stays until no model holds them.
        """
        erased = stored.withdraw(self.session, targets, wait, confirm, any_machine)
        if wait and self.home.has_joined:
            pulling.refresh(self.session)
        return erased

    def withdraw_all(self, *, wait: bool = False) -> int:
        """Erase all of the account's samples, and return their number. It needs a manager."""
        count = stored.withdraw_all(self.session, wait)
        pulling.refresh(self.session)
        return count

    def withdrawals(self) -> list[Withdrawal]:
        """Tell, for each withdrawn sample, whether the models have lost it yet."""
        return list(self.connection.pages("/withdrawals", Withdrawal, all_kinds=True))

    def quarantines(self) -> list[OwnQuarantine]:
        """Return this owner's labels that wait because they would harm the model, and why."""
        return list(stored.quarantines(self.session))

    def disputes(self) -> list[OwnDispute]:
        """Return this owner's samples that are in a conflict, set aside or ruled on, and why."""
        return disputes.own_disputes(self.session)

    @_opens_archives
    def decline_name(self, targets: Paths) -> int:
        """Stop unlabelled samples from training under the admin's name; return how many did."""
        return disputes.decline_names(self.session, targets)

    def sync(self, *, bring_home: bool | Callable[[int], bool] = False) -> SyncReport:
        """Encode samples under the current codec, and redo what a restored backup has undone.

        `bring_home` withdraws the red samples that release 0.1.0 stored, and keeps them here.
        As a function, it is given their number and decides.
        """
        from malkin_owner.samples.syncing import sync

        return sync(self.session, bring_home if callable(bring_home) else lambda _: bring_home)

    def portable(self) -> bool:
        """Whether the portable model may learn from this account's amber samples."""
        return self.connection.get("/account/portable", PortableChoice).on

    def set_portable(self, on: bool) -> None:
        """Let the portable model learn from this account's amber samples, or stop it."""
        self.connection.tell("PUT", "/account/portable", PortableChoice(on))

    def set_local(self, on: bool) -> None:
        """Make `local=True` the default on this machine, or stop that."""
        self.home.set_local_by_default(on)

    def models(self) -> list[ModelInfo]:
        """Describe the portable models on this machine."""
        return [self.session.models.info(kind) for kind in self.session.models.kinds()]

    def pull_models(self) -> list[ModelInfo]:
        """Take the server's portable models in place of those here, and describe them."""
        pulling.pull(self.session)
        return self.models()

    def export_model(self, path: str | Path, *, kind: Kind | None = None) -> ModelInfo:
        """Write a portable model with its codec, as the server signed it."""
        return self.session.models.export_file(Path(path), _as_kind(kind))

    def import_model(self, path: str | Path, *, key: str | None = None) -> ModelInfo:
        """Take an exported model, unless it is forged, damaged or older than the one here.

        A machine that has never joined needs the server's `key` once, and becomes local by default.
        """
        info = self.session.models.import_file(Path(path), key)
        if not self.home.has_joined:
            self.set_local(True)
        return info

    @_opens_archives
    def contribute(
        self,
        paths: Paths,
        *,
        family: str | None = None,
        labels: str | Path | None = None,
        format: str | None = None,
        kind: Kind | None = None,
        wait: bool | None = None,
        keys_only: bool = False,
        fingerprint: str | None = None,
        tell: Callable[[str], object] = lambda _: None,
        progress: "Progress | None" = None,
    ) -> "Round":
        """Take part in the open codec round, and return it. Call again while it is still open.

        Folders name the families unless `family` or `labels` does. `wait` is True to stay until
        the round ends, False never to wait, and None to stay while the other owners are at work.
        """
        from malkin_owner.rounds import Holdings, Participant, contribute

        family_of = labelling(family, family is None and labels is None, labels)
        inputs = list_inputs(paths, labels)
        holdings = Holdings(self.session, inputs, family_of, format, tell, progress)
        return contribute(Participant(holdings, fingerprint), _as_kind(kind), wait, keys_only)

    @_opens_archives
    def similar(
        self,
        path: OneSample,
        *,
        limit: int = NEIGHBOURS,
        format: str | None = None,
        kind: Kind | None = None,
        local: bool | None = None,
    ) -> list[Neighbour]:
        """Return up to `limit` own samples and as many of others' green ones, nearest first.

        With `local`, and for a red sample, only the ledger's samples are searched.
        """
        from malkin_owner.analysis.searching import similar

        given = _path_or_contents(path)
        sample = _read(given, format, kind)
        return similar(self.session, sample, _sha256(given), limit, self._is_local(local))

    def similar_to(
        self, target: str | Path, *, limit: int = NEIGHBOURS, local: bool | None = None
    ) -> list[Neighbour]:
        """Like `similar`, for a stored or red sample, which is left out of its own neighbours.

        `target` is its id, its SHA-256, or the path that it was uploaded from.
        """
        from malkin_owner.analysis.searching import similar_to

        return similar_to(self.session, str(target), limit, self._is_local(local))

    def clusters(
        self, *, min_size: int = DEFAULT_CLUSTER_SIZE, local: bool | None = None
    ) -> Clusters:
        """Group this owner's unlabelled samples that the model does not know, largest first."""
        from malkin_owner.analysis.searching import clusters

        return clusters(self.session, min_size, self._is_local(local))

    def name_cluster(self, cluster_id: str, family: str, *, local: bool | None = None) -> int:
        """Label every sample of a cluster, unless it has changed. Return how many there were."""
        if typed_family(family) is None:
            raise InputError("these samples are unknown already: give them a family name")
        for cluster in self.clusters(min_size=2, local=local).clusters:
            if cluster.id == cluster_id.lower():
                return self.relabel(list(cluster.samples), family)
        raise NotFoundError(
            f"you have no cluster {cluster_id}: an id changes with the members, "
            "so run `owner clusters` again"
        )

    @_opens_archives
    def explain(
        self,
        path: OneSample,
        *,
        pairs: int = PAIRS,
        format: str | None = None,
        kind: Kind | None = None,
        local: bool | None = None,
    ) -> Explanation:
        """Return a verdict with the opcode pairs that speak most for it. Nothing is stored."""
        from malkin_owner.analysis import explaining

        given, local = _path_or_contents(path), self._is_local(local)
        sample = _read(given, format, kind)
        return explaining.explain(self.session, sample, _sha256(given), pairs, local)[0]

    @_opens_archives
    def export(
        self, format: ExportFormat | str, targets: Paths | None = None, *, local: bool | None = None
    ) -> str:
        """Describe these samples, or all, with their hashes, labels and current verdicts."""
        from malkin_owner.exports import export

        return export(self.session, format, targets, self._is_ledger_only(local))

    def doctor(self) -> list[Check]:
        """Check what this client needs. `diagnose` does the same where no client can be made."""
        from malkin_owner.doctor.checks import diagnose

        return diagnose(self.home.path)

    def account(self) -> OwnAccount:
        """Return the account's name, samples and limits, and this machine's user and scope."""
        return self.session.account()

    def rotate_token(self) -> None:
        """Replace this machine's token. The old one works until the new one is saved and used."""
        self.session.rotate_token()

    def tokens(self) -> list[Token]:
        """Return your tokens and console sessions, or a manager's account's. See `current`."""
        return self.connection.get("/account/tokens", list[Token])

    def end_token(self, token_id: str, *, current: bool = False) -> None:
        """End a token. The one that this machine uses is refused, unless `current` is set."""
        if not current and any(t.current and t.id == token_id for t in self.tokens()):
            raise ConflictError(
                "this machine uses that token, and would need a new invitation: replace it with "
                "`owner token --rotate`, or add --current"
            )
        self.connection.tell("DELETE", f"/account/tokens/{quote(token_id, safe='')}")

    def import_key(self, text: str) -> None:
        """Give this machine the account's key, as `owner key` printed it on another."""
        key = AccountKey.parse(text)
        if not self.session.key_status(key).matches:
            raise ConflictError("that is not this account's key, and nothing was changed")
        self.session.save(noise_key=key.secret)

    def replace_key(self) -> None:
        """Make this machine's key the account's. Stored samples are then known by their tensors."""
        self.connection.tell("PUT", "/sync/key", KeyCheck(self.session.key.check))

    def set_noise(self, level: float) -> None:
        """Add noise to every tensor from now on: `level` times each view's peak."""
        check_level(level)
        self.session.save(noise=float(level))

    def close(self) -> None:
        """Close the connection, as leaving a `with` block does."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _collect(results: Iterable[Result], on_result: OnResult | None) -> list[Result]:
    collected = []
    for result in results:
        collected.append(result)
        if on_result:
            on_result(result)
    return collected


def _read(path: OneSample, format: str | None, kind: Kind | None) -> Sample:
    return read_sample(_path_or_contents(path), format=format, kind=_as_kind(kind))


def _path_or_contents(given: OneSample) -> Path | bytes:
    if isinstance(given, str | PathLike):
        return Path(given)
    contents = given if isinstance(given, bytes | bytearray | memoryview) else given.read()
    return contents.encode() if isinstance(contents, str) else bytes(contents)


def _sha256(given: Path | bytes) -> str | None:
    """Return the hash by which a red file is known, unless the input can be read only once."""
    if isinstance(given, bytes):
        return hashlib.sha256(given).hexdigest()
    if not given.is_file():
        return None
    with given.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _as_kind(kind: str | None) -> Kind | None:
    return None if kind is None else Kind(kind)
