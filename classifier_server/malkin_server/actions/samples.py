"""Upload, list, relabel and withdraw one's own samples, and keep a ledger in step with them."""

import time
from dataclasses import replace
from typing import Annotated

from msgspec import UNSET
from pydantic import Field

from malkin_core.codecs.tensor import Tensor
from malkin_core.errors import ConflictError
from malkin_core.kinds import FIRST_KINDS, Kind
from malkin_core.labels.names import name_key
from malkin_core.wire import samples as wire
from malkin_core.wire.accounts import Scope
from malkin_core.wire.changes import UNKNOWN, name_of
from malkin_core.wire.filters import SampleFilter
from malkin_core.wire.states import SampleState, Tlp
from malkin_server.actions import changes
from malkin_server.actions.context import AfterId, AllKinds, PageSize, SampleId, User, each, needs
from malkin_server.runtime.inference import Served, judge
from malkin_server.store import identities, sample_lists, samples, uploads, verdicts, withdrawals

Day = Annotated[str | None, Field(description="A date or time of upload, in ISO 8601, included")]


@needs(Scope.UPLOAD)
def upload_one(user: User, tensor: bytes, marks: wire.UploadMarks) -> wire.Receipt:
    # One tensor with an id names its sample. A batch may be a whole folder.
    sample = wire.NewSample(**marks.fields(), tensor=tensor, named=marks.id is not None)
    return _store(user, wire.SampleBatch([sample]), [Tensor.from_bytes(tensor)]).receipts[0]


@needs(Scope.UPLOAD)
def upload_batch(user: User, batch: wire.SampleBatch) -> wire.Receipts:
    user.charge(len(batch.samples))
    return _store(user, batch, each(Tensor.from_bytes, (one.tensor for one in batch.samples)))


def _store(user: User, batch: wire.SampleBatch, tensors: list[Tensor]) -> wire.Receipts:
    inference, key_check = user.server.inference, batch.key_check
    codecs = each(inference.codec_of, tensors)
    new = [
        uploads.Upload(
            tensor,
            codec.kind,
            sample.id,
            sample.family,
            sample.tlp,
            named=sample.named,
            file_id=(sample.file_id or sample.id) if key_check else None,
            undoes=sample.undoes,
            known=sample.known.state() if sample.known else None,
            older_tensors=[Tensor.from_bytes(older) for older in sample.older_tensors],
        )
        for tensor, codec, sample in zip(tensors, codecs, batch.samples, strict=True)
    ]
    judged = judge(tensors, [inference.ready_for(tensor) for tensor in tensors])
    with user.write() as connection:
        has_key = key_check is not None and identities.offer_key(connection, user.caller, key_check)
        outcomes = uploads.store(connection, user.caller, new, has_key)
        # Nobody is shown the verdict on a sample that a sync stores again.
        shown = {
            state.id: name_of(verdict)
            for (state, status), verdict, upload in zip(outcomes, judged, new, strict=True)
            if verdict and status is wire.UploadStatus.STORED and not upload.known
        }
        verdicts.note_uploads(connection, user.id, shown)
    receipts = [
        wire.Receipt(state.id, status, verdict, state.tlp)
        if state.is_stored
        else wire.Receipt(state.id, status, None, None)
        for (state, status), verdict in zip(outcomes, judged, strict=True)
    ]
    return wire.Receipts(receipts, [state for state, _ in outcomes] if key_check else UNSET)


@needs(Scope.UPLOAD)
def list_samples(
    user: User,
    limit: PageSize = 100,
    after: AfterId = None,
    all_kinds: AllKinds = False,
    *,
    family: Annotated[str | None, Field(description="The label, or `unknown` for none")] = None,
    verdict: Annotated[str | None, Field(description="A family, or `unknown`")] = None,
    tlp: Tlp | None = None,
    since: Day = None,
    until: Day = None,
) -> list[wire.StoredSample]:
    """One page, in the order of ids. A short page is the last."""
    chosen = SampleFilter(family, verdict, tlp, since, until)
    if after is None:
        changes.progress(user)
    wanted = _wanted(chosen, dict(user.server.inference.served))
    found = user.fetch(sample_lists.page, user.id, limit, after, _listed(all_kinds), wanted)
    return [_renamed(user, one) for one in found]


def _wanted(chosen: SampleFilter, served: dict[Kind, Served]) -> sample_lists.Wanted:
    """Turn the names that an owner gave into those that are stored."""
    labels: dict[Kind, set[str]] | None = None
    names = None
    if chosen.family == UNKNOWN:
        labels = {}
    elif label := chosen.family:
        labels = {kind: {name_key(label)} for kind in Kind}
        labels |= {kind: one.keys_shown_as(label) for kind, one in served.items()}
    if name := chosen.verdict:
        names = {kind: one.shown_name(name) for kind, one in served.items()}
    return sample_lists.Wanted(labels, names, chosen.tlp, chosen.period)


def _listed(all_kinds: bool) -> tuple[Kind, ...]:
    return tuple(Kind) if all_kinds else FIRST_KINDS


@needs(Scope.UPLOAD)
def get_sample(user: User, id: SampleId) -> wire.StoredSample:
    changes.progress(user)
    wanted = sample_lists.Wanted(id=id)
    if not (found := user.fetch(sample_lists.page, user.id, 1, None, tuple(Kind), wanted)):
        raise samples.no_such_sample(id)
    return _renamed(user, found[0])


def _renamed(user: User, sample: wire.StoredSample) -> wire.StoredSample:
    """Give the sample's label and verdict the names that verdicts use today."""
    if not (served := user.server.inference.served.get(sample.kind)):
        return replace(sample, verdict=None)
    family, verdict = (name and served.shown_name(name) for name in (sample.family, sample.verdict))
    return replace(sample, family=family, verdict=verdict)


@needs(Scope.UPLOAD)
def relabel(user: User, request: wire.Relabelling) -> None:
    """Change family or TLP. Turning a sample red takes it out of the models."""
    asked = {"family": request.family, "tlp": request.tlp or UNSET}
    given = {name: value for name, value in asked.items() if value is not UNSET}
    with user.write() as connection:
        samples.relabel(connection, user.caller, request.ids, given)


@needs(Scope.UPLOAD)
def withdraw_one(user: User, id: SampleId) -> None:
    """Erase a sample. `GET /withdrawals` tells when the models have lost it too."""
    with user.write() as connection:
        if not samples.withdraw(connection, user.name, user.caller, [id]):
            raise samples.no_such_sample(id)


@needs(Scope.UPLOAD)
def withdraw(user: User, request: wire.WithdrawalRequest) -> wire.Withdrawn:
    """Erase many samples, or as a manager all.

    Repeating this is safe: ids that are not stored are not counted.
    """
    if request.ids == "all":
        return _withdraw_all(user)
    with user.write() as connection:
        stored = samples.named_by(connection, user.caller, request.ids)
        # A restored backup may lack the others for now, and no sync may bring them back.
        others = request.ids - stored.keys()
        samples.bar(connection, user.caller, dict.fromkeys(others, time.time()))
        user.charge(1 + len(others))  # No quota bounds these rows.
        ids = {row.id for row in stored.values()}
        return wire.Withdrawn(samples.withdraw(connection, user.name, user.caller, ids))


@needs(Scope.MANAGE)
def _withdraw_all(user: User) -> wire.Withdrawn:
    with user.write() as connection:
        return wire.Withdrawn(samples.withdraw(connection, user.name, user.caller, None))


@needs(Scope.UPLOAD)
def list_withdrawals(
    user: User, limit: PageSize = 100, after: AfterId = None, all_kinds: AllKinds = False
) -> list[wire.Withdrawal]:
    """One page, in the order of ids. Samples that turned red, and still are, are listed too."""
    return user.fetch(withdrawals.page, user.caller, limit, after, _listed(all_kinds))


@needs(Scope.UPLOAD)
def check_key(user: User, key_check: SampleId) -> wire.KeyStatus:
    """Tell whether a key's check value is the account's."""
    return user.fetch(identities.key_status, user.caller, key_check)


@needs(Scope.MANAGE)
def replace_key(user: User, request: wire.KeyCheck) -> None:
    """Make another key the account's, when the first is lost."""
    with user.write() as connection:
        identities.replace_key(connection, user.caller, request.key_check)


@needs(Scope.UPLOAD)
def list_states(user: User, limit: PageSize = 100, after: AfterId = None) -> list[SampleState]:
    """One page of stored and withdrawn samples, in the order of ids."""
    return user.fetch(identities.page, user.caller, limit, after)


@needs(Scope.UPLOAD)
def look_up(user: User, request: wire.LookUp) -> list[SampleState]:
    """The states that these ids or file ids stand for. Unknown ones are left out."""
    return user.fetch(identities.look_up, user.caller, request.ids)


@needs(Scope.UPLOAD)
def restore_states(user: User, request: wire.KnownStates) -> None:
    """Redo the changes that a restored backup has lost. Later changes stay."""
    user.charge(len(request.states))
    with user.write() as connection:
        identities.restore(connection, user.caller, [known.state() for known in request.states])


@needs(Scope.UPLOAD)
def claim_files(user: User, request: wire.FileClaims) -> None:
    """Tie samples that were stored without a file id to their files."""
    with user.write() as connection:
        if not identities.offer_key(connection, user.caller, request.key_check):
            raise ConflictError("this machine's key is not the account's: see `owner key --help`")
        identities.claim(connection, user.caller, request.files)
