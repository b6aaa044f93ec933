"""Keep an account's machines agreed on which sample is which file, and on each sample's state."""

import time
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import sqlalchemy as sa

from malkin_core.errors import ConflictError
from malkin_core.wire.samples import MAX_OLDER_CODECS, KeyStatus
from malkin_core.wire.states import SampleState, Tlp, strictest
from malkin_server.store import audit, codecs, kinds, schema, shared_ledger
from malkin_server.store import samples as own_samples
from malkin_server.store.accounts import Caller
from malkin_server.store.schema import account_keys, samples, tensors, tombstones


def key_status(connection: sa.Connection, caller: Caller, key_check: str) -> KeyStatus:
    """Say whether a machine has the account's key, and under which older codecs to send tensors.

    Those codecs hold samples that the server could not otherwise recognise for that machine.
    """
    matches = _key_check(connection, caller) in (None, key_check)
    unrecognisable = [own_samples.belongs_to(caller), ~codecs.is_synced()]
    if matches:
        unrecognisable.append(samples.c.file_id.is_(None))
    holding = sa.select(tensors.c.codec_id).join_from(samples, tensors).where(*unrecognisable)
    known = schema.codecs
    older = sa.select(known.c.id).where(
        known.c.id.not_in(sa.select(schema.kinds.c.codec_id)),
        known.c.id.in_(holding),
        kinds.is_known(known.c.kind),
    )
    newest = older.order_by(known.c.created_at.desc()).limit(MAX_OLDER_CODECS)
    return KeyStatus(matches, list(connection.scalars(newest)))


def offer_key(connection: sa.Connection, caller: Caller, key_check: str) -> bool:
    """Return whether this is the account's key. The first that is offered becomes it."""
    if (held := _key_check(connection, caller)) is None:
        connection.execute(account_keys.insert(), {"account_id": caller.id, "key_check": key_check})
    return held in (None, key_check)


def require_key(connection: sa.Connection, caller: Caller, key_check: str) -> None:
    if _key_check(connection, caller) != key_check:
        raise ConflictError("this machine's key is not the account's: see `owner key --help`")


def replace_key(connection: sa.Connection, caller: Caller, key_check: str) -> None:
    """Make this the account's key. The samples stay, without file ids and sealed entries."""
    if not offer_key(connection, caller, key_check):
        own = account_keys.update().where(account_keys.c.account_id == caller.id)
        connection.execute(own.values(key_check=key_check))
        stored = samples.update().where(own_samples.belongs_to(caller))
        connection.execute(stored.values(file_id=None))
        shared_ledger.clear(connection, caller)
        audit.record(connection, caller.name, "replace-key")


def _key_check(connection: sa.Connection, caller: Caller) -> str | None:
    query = sa.select(account_keys.c.key_check).where(account_keys.c.account_id == caller.id)
    found: str | None = connection.scalar(query)
    return found


def page(
    connection: sa.Connection, caller: Caller, limit: int, after: str | None
) -> list[SampleState]:
    """Return the states of stored and withdrawn samples, in the order of their ids."""

    def rows(table: sa.Table) -> Sequence[sa.Row[Any]]:
        query = table.select().where(table.c.account_id == caller.id, table.c.id > (after or ""))
        return connection.execute(query.order_by(table.c.id).limit(limit)).all()

    states = [SampleState(row.id, withdrawn_at=row.withdrawn_at) for row in rows(tombstones)]
    states += map(own_samples.state_of, rows(samples))
    return sorted(states, key=lambda state: state.id)[:limit]


def look_up(connection: sa.Connection, caller: Caller, ids: Collection[str]) -> list[SampleState]:
    """Return the states that these ids and file ids stand for."""
    stored = set(map(own_samples.state_of, own_samples.named_by(connection, caller, ids).values()))
    return [*own_samples.barred(connection, caller, ids).values(), *stored]


def restore(connection: sa.Connection, caller: Caller, known: Sequence[SampleState]) -> None:
    """Redo the withdrawals, labels and TLP that a ledger knows and a restored backup lost."""
    ids = [state.id for state in known]
    rows = own_samples.named_by(connection, caller, ids)
    barred = own_samples.barred(connection, caller, ids)
    withdrawn_at: dict[str, float] = {}
    changes: dict[str, tuple[Any, SampleState]] = {}
    for state in known:
        row = rows.get(state.id)
        held = own_samples.state_of(row) if row else barred.get(state.id)
        merged = held.merged(state) if held else state
        if merged.withdrawn_at is not None:
            withdrawn_at[merged.id] = merged.withdrawn_at
            if row and row.file_id:
                withdrawn_at[row.file_id] = merged.withdrawn_at
        elif row and merged != held:
            changes[row.id] = row, merged
    own_samples.save(connection, list(changes.values()))
    own_samples.bar(connection, caller, withdrawn_at)
    own_samples.erase(connection, caller.name, caller, own_samples.belongs_to(caller, withdrawn_at))
    if changes:
        audit.record(connection, caller.name, "restore-marks", samples=len(changes))


def claim(connection: sa.Connection, caller: Caller, files: Sequence[tuple[str, str]]) -> None:
    """Tie samples to their files, given pairs of an id and a file id from a ledger.

    A sample that stands for several files becomes several, and a file that is stored twice
    becomes one sample. Either way the stricter TLP holds.
    """
    ids = {id_ for pair in files for id_ in pair}
    rows = own_samples.named_by(connection, caller, ids)
    barred = own_samples.barred(connection, caller, ids)
    states = {row.id: own_samples.state_of(row) for row in rows.values()}
    holders = {state.file_id: state.id for state in states.values() if state.file_id}
    parts: list[tuple[Any, SampleState]] = []
    surplus: set[str] = set()
    withdrawn_at: dict[str, float] = {}
    now = time.time()
    for sample_id, file_id in files:
        state, holder = states.get(sample_id), holders.get(file_id)
        if state is None:
            # If the sample was withdrawn, so is its file.
            if sample_id in barred and not holder and file_id not in barred:
                withdrawn_at[file_id] = barred[sample_id].withdrawn_at or 0
        elif holder or file_id in barred:
            # The file is stored already, or withdrawn, so a sample without a file is surplus.
            if state.file_id is None:
                surplus.add(sample_id)
                if holder in states:
                    states[holder] = _merge_copy(states[holder], state, now)
        elif state.file_id is None:
            states[sample_id], holders[file_id] = replace(state, file_id=file_id), sample_id
        else:
            # The sample has another file already, so this one is split off.
            if former := rows[sample_id].former_tlp:
                state = states[sample_id] = state.with_tlp(Tlp(former), now, named=False)
            parts.append((rows[sample_id], replace(state, id=file_id, file_id=file_id)))
            holders[file_id] = file_id
    changes = [(rows[id_], s) for id_, s in states.items() if s != own_samples.state_of(rows[id_])]
    own_samples.save(connection, changes)
    _store_parts(connection, caller, parts)
    own_samples.bar(connection, caller, withdrawn_at)
    own_samples.withdraw(
        connection, caller.name, caller, [i for i in surplus if not states[i].file_id]
    )


def _merge_copy(kept: SampleState, copy: SampleState, now: float) -> SampleState:
    """Merge a second copy of a file into the first: the later label, and the stricter TLP."""
    if copy.family and (not kept.family or copy.family_at > kept.family_at):
        kept = kept.with_family(copy.family, now)
    tlp = strictest(kept.tlp, copy.tlp)
    return kept if tlp is kept.tlp else kept.with_tlp(tlp, now, named=False)


def _store_parts(
    connection: sa.Connection, caller: Caller, parts: Sequence[tuple[Any, SampleState]]
) -> None:
    """Store each part with the tensors of the row that it is split from. No quota refuses it."""
    for row, state in parts:
        number = own_samples.insert(connection, caller, row.kind, [state])[state.id]
        # Models that learned from the whole have learned from this part.
        this = samples.update().where(samples.c.number == number)
        connection.execute(
            this.values(first_revision=row.first_revision, created_at=row.created_at)
        )
        stored = connection.execute(tensors.select().where(tensors.c.sample == row.number))
        connection.execute(tensors.insert(), [t._asdict() | {"sample": number} for t in stored])
    if parts:
        audit.record(connection, caller.name, "split-samples", samples=len(parts))
