"""Read stored tensors for searches, clusters and the map. Call these in a read transaction."""

from collections import defaultdict
from collections.abc import Collection, Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from malkin_core.codecs.tensor import Tensor, decode_blobs, dequantise
from malkin_core.kinds import Kind
from malkin_models.serving.model import Model
from malkin_server.store import codecs, kinds, schema, sharing, sweeps
from malkin_server.store.schema import accounts, samples, tensors, withdrawals

UNLABELLED_BATCH = 250
_BATCH_BYTES = 2 << 20
# Every query that reads tensors selects these first, for `values_of`.
_TENSORS = sa.select(tensors.c.codes, tensors.c.scales).select_from(samples.join(tensors))


@dataclass(frozen=True, eq=False)
class ChangedTensors:
    codec_id: str
    values: NDArray[np.float32]
    numbers: NDArray[np.int64]
    accounts: NDArray[np.int64]
    tlps: NDArray[np.str_]


def values_of(rows: Sequence[Any], shape: tuple[int, ...]) -> NDArray[np.float32]:
    return dequantise(*decode_blobs([row[0] for row in rows], [row[1] for row in rows], shape))


def tensors_of(rows: Sequence[Any], model: Model) -> list[Tensor]:
    arrays = decode_blobs([row[0] for row in rows], [row[1] for row in rows], model.shape)
    return [Tensor(model.codec_id, codes, scales) for codes, scales in zip(*arrays, strict=True)]


def outdated(connection: sa.Connection, kind: Kind, since: int) -> dict[int, list[int]]:
    """Return, by account, the numbers of samples changed or withdrawn after this revision."""
    numbers = defaultdict(list)
    for table, number in ((samples, samples.c.number), (withdrawals, withdrawals.c.sample)):
        query = sa.select(table.c.account_id, number)
        for row in connection.execute(query.where(table.c.kind == kind, table.c.revision > since)):
            numbers[row[0]].append(row[1])
    return numbers


def changed(connection: sa.Connection, kind: Kind, since: int) -> Iterator[ChangedTensors]:
    """Yield the samples stored or changed after this revision, each under its newest codec."""
    known, other = schema.codecs, tensors.alias()
    newest_first = connection.scalars(
        sa.select(known.c.id).where(known.c.kind == kind).order_by(known.c.created_at.desc())
    ).all()
    recent = _TENSORS.add_columns(samples.c.number, samples.c.account_id, samples.c.tlp).where(
        samples.c.kind == kind, samples.c.revision > since
    )
    for place, codec_id in enumerate(newest_first):
        query = recent.where(tensors.c.codec_id == codec_id)
        if place:
            newer = other.c.sample == samples.c.number, other.c.codec_id.in_(newest_first[:place])
            query = query.where(~sa.exists().where(*newer))
        shape = codecs.load(connection, codec_id).shape
        size = max(1, _BATCH_BYTES // int(np.prod(shape)))
        for rows in connection.execute(query, execution_options={"yield_per": size}).partitions():
            _, _, *columns = zip(*rows, strict=True)
            yield ChangedTensors(codec_id, values_of(rows, shape), *map(np.array, columns))


def visible(connection: sa.Connection, account_id: int, numbers: Collection[int]) -> dict[int, Any]:
    """Return those of these samples that the account may see, each under its newest codec."""
    columns = samples.c.number, samples.c.id, samples.c.family, tensors.c.codec_id
    query = _TENSORS.add_columns(*columns).join(schema.codecs)
    query = query.where(samples.c.number.in_(numbers), sharing.visible_to(account_id))
    oldest_first = connection.execute(query.order_by(schema.codecs.c.created_at))
    return {row.number: row for row in oldest_first}


def unlabelled(
    connection: sa.Connection, kind: Kind, codec_id: str, account_id: int | None
) -> Generator[Sequence[Any]]:
    """Yield the unlabelled samples that have a tensor under this codec, newest first."""
    query = _TENSORS.add_columns(samples.c.id, accounts.c.name.label("owner")).join(accounts)
    query = query.where(
        _is_unlabelled(account_id), samples.c.kind == kind, tensors.c.codec_id == codec_id
    )
    newest_first = query.order_by(samples.c.number.desc())
    with connection.execute(newest_first.execution_options(yield_per=UNLABELLED_BATCH)) as rows:
        yield from rows.partitions()


def count_unlabelled(connection: sa.Connection, account_id: int | None) -> dict[str, int]:
    """Count the unlabelled samples of each kind that has any."""
    query = sa.select(samples.c.kind, sa.func.count()).where(_is_unlabelled(account_id))
    return {kind: count for kind, count in connection.execute(query.group_by(samples.c.kind))}  # noqa: C416


def by_id(
    connection: sa.Connection, account_id: int, ids: Collection[str], model: Model
) -> dict[str, Tensor]:
    """Return the tensors of the account's samples that have these ids and that the model reads."""
    query = _TENSORS.add_columns(samples.c.id).where(
        samples.c.account_id == account_id,
        samples.c.id.in_(ids),
        tensors.c.codec_id == model.codec_id,
    )
    rows = connection.execute(query).all()
    return dict(zip((row.id for row in rows), tensors_of(rows, model), strict=True))


def across_families(
    connection: sa.Connection, codec_id: str, limit: int
) -> tuple[list[int], NDArray[np.float32]]:
    """Return the numbers and values of some samples that may train.

    Families take turns, so that a rare one shows. Ids are random, and so is the choice.
    """
    of_codec = tensors.c.codec_id == codec_id
    turn = sa.func.row_number().over(partition_by=samples.c.family_key, order_by=samples.c.id)
    numbers = sa.select(samples.c.number).join(tensors).where(of_codec, sharing.may_train())
    chosen = samples.c.number.in_(numbers.order_by(turn).limit(limit).correlate(None))
    query = _TENSORS.add_columns(samples.c.number).where(of_codec, chosen)
    rows = connection.execute(query.order_by(samples.c.number)).all()
    return [row.number for row in rows], values_of(rows, codecs.load(connection, codec_id).shape)


def families_and_owners(
    connection: sa.Connection, numbers: Collection[int]
) -> Sequence[sa.Row[int, str, str]]:
    """Return the number, family key and owner's name of those samples that still may train."""
    query = sa.select(samples.c.number, samples.c.family_key, accounts.c.name).join(accounts)
    return connection.execute(query.where(samples.c.number.in_(numbers), sharing.may_train())).all()


def _is_unlabelled(account_id: int | None) -> sa.ColumnElement[bool]:
    """Among one account's samples or, given none, among all that may train.

    Those that the served model is known to name are left out.
    """
    among = sharing.may_train() if account_id is None else samples.c.account_id == account_id
    is_candidate = samples.c.family_key.is_(None) & among & ~sweeps.is_named()
    return kinds.is_known(samples.c.kind) & is_candidate
