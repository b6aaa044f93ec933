"""The stored tensors that training may use."""

from collections import Counter, defaultdict
from collections.abc import Collection
from functools import cache

import numpy as np
import sqlalchemy as sa
from numpy.typing import NDArray

from malkin_core.codecs.codec import Codec
from malkin_core.codecs.tensor import decode_blobs
from malkin_core.kinds import Kind
from malkin_core.labels.names import name_key
from malkin_models.arrays import Integers, blocks
from malkin_models.background import background_values
from malkin_models.dataset import UNLABELLED, Dataset, Roster, Trust, Undrawn
from malkin_models.drawing import draw_for_screening, row_limit
from malkin_models.settings import TrainingSettings
from malkin_server.store import background, families, quarantine, ruled, sharing
from malkin_server.store.database import in_parts
from malkin_server.store.schema import accounts, holds, ruled_labels, samples, tensors

_TRAINABLE = sa.select().select_from(samples.join(tensors)).where(sharing.may_train())
_NOT_HELD = ~sa.exists().where(quarantine.IS_HELD).correlate(samples)
_BLOCK = 4096


def load(
    connection: sa.Connection,
    codec: Codec,
    trusted_revision: int,
    settings: TrainingSettings,
    *,
    for_portable: bool = False,
) -> tuple[Dataset, Trust]:
    """Load the tensors that a training needs, with the labels that were trusted at that revision.

    Call in a read transaction.
    """
    stored, trust, family_names, owner_names = _roster(
        connection, codec, trusted_revision, for_portable
    )
    drawn = draw_for_screening(stored, trust, row_limit(settings, codec.shape))
    rows, unlabelled = stored.take(drawn), stored.labels[~drawn] == UNLABELLED
    changes = stored.take(trust.changes(stored) & ~drawn)
    dataset = Dataset(
        codec.id,
        *_tensors(connection, codec, rows.keys),
        **vars(rows),
        family_names=family_names,
        owner_names=owner_names,
        background=background_values(codec, background.summaries(connection, codec.kind)),
        undrawn=Undrawn(int((~unlabelled).sum()), int(unlabelled.sum()), changes),
    )
    return dataset, Trust(trust.labels[drawn], trust.released[drawn])


def _tensors(
    connection: sa.Connection, codec: Codec, keys: Integers
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    query = sa.select(tensors.c.codes, tensors.c.scales).where(tensors.c.codec_id == codec.id)
    codes = np.empty((len(keys), *codec.shape), np.int8)
    scales = np.empty((len(keys), codec.shape[0]), np.float32)
    for part in blocks(len(keys), _BLOCK):
        these = query.where(tensors.c.sample.in_(keys[part].tolist())).order_by(tensors.c.sample)
        code_blobs, scale_blobs = zip(*connection.execute(these), strict=True)
        codes[part], scales[part] = decode_blobs(code_blobs, scale_blobs, codec.shape)
    return codes, scales


def _roster(
    connection: sa.Connection, codec: Codec, trusted_revision: int, for_portable: bool
) -> tuple[Roster, Trust, tuple[str, ...], tuple[str, ...]]:
    """List every sample that may train, by key. Also return the families' and the owners' names."""
    registry = families.registry(connection, codec.kind)
    family_index: dict[str, int] = {}

    def label(name: str | None) -> int:
        return UNLABELLED if name is None else family_index.setdefault(name, len(family_index))

    label_of_key = cache(lambda key: label(registry.get(key)))
    columns = samples.c.number, samples.c.first_revision, samples.c.account_id, ruled.LABEL_KEY
    query = ruled.with_rulings(_TRAINABLE.add_columns(*columns))
    is_ruled_out = ruled_labels.c.sample.is_not(None) & ruled_labels.c.family_key.is_(None)
    query = query.where(tensors.c.codec_id == codec.id, ~is_ruled_out)
    if for_portable:
        query = query.where(sharing.may_leave())
    rows = connection.execute(query.order_by(columns[0]), execution_options={"yield_per": _BLOCK})
    parts = [np.empty((len(columns), 0), np.int64)]
    for part in rows.partitions():
        *numbers, family_keys = zip(*part, strict=True)
        parts.append(np.array([*numbers, list(map(label_of_key, family_keys))], np.int64))
    keys, first_revisions, account_ids, labels = np.hstack(parts)
    owner_ids, owners = np.unique(account_ids, return_inverse=True)
    labels, owners = labels.astype(np.int32), owners.astype(np.int32)

    trusted = labels.copy()
    earlier = quarantine.earlier_families(connection, codec.kind, trusted_revision)
    for row in np.flatnonzero(np.isin(keys, list(earlier))):
        name = earlier[keys[row]]
        trusted[row] = label(name and registry.get(name_key(name), name))
    trusted[first_revisions > trusted_revision] = UNLABELLED
    released = sa.select(holds.c.sample).where(quarantine.HOLD_APPLIES, holds.c.released)
    trust = Trust(trusted, np.isin(keys, connection.scalars(released).all()))

    names = {row.id: row.name for row in connection.execute(sa.select(accounts))}
    owner_names = tuple(names[account_id] for account_id in owner_ids.tolist())
    return Roster(keys, labels, owners), trust, tuple(family_index), owner_names


def sizes_by_codec(connection: sa.Connection, kind: Kind) -> dict[str, Counter[str]]:
    """For each codec, how many samples of each family it could train on."""
    registry, sizes = families.registry(connection, kind), defaultdict[str, Counter[str]](Counter)
    facts = tensors.c.codec_id, ruled.LABEL_KEY
    query = ruled.with_rulings(_TRAINABLE.add_columns(*facts, sa.func.count()))
    query = query.where(samples.c.kind == kind, _NOT_HELD)
    for codec_id, key, size in connection.execute(query.group_by(*facts)):
        if key in registry:
            sizes[codec_id][registry[key]] += size
    return sizes


def has_new_family(
    connection: sa.Connection, kind: Kind, codec_id: str, known: Collection[str], size: int
) -> bool:
    """Whether some family outside `known` has `size` tensors under this codec that are not held."""
    registry = families.registry(connection, kind)
    known_names = {registry.get(name_key(name)) for name in known}
    new_keys = [key for key, name in registry.items() if name not in known_names]
    free = _TRAINABLE.where(tensors.c.codec_id == codec_id, _NOT_HELD)
    sizes = Counter[str]()
    for table, applies in (samples, ~ruled.IS_RULED), (ruled_labels, ruled.APPLIES):
        query = free.add_columns(table.c.family_key, sa.func.count()).group_by(table.c.family_key)
        for keys in in_parts(new_keys):
            found = query.where(applies, table.c.kind == kind, table.c.family_key.in_(keys))
            for key, count in connection.execute(found):
                sizes[registry[key]] += count
    return max(sizes.values(), default=0) >= size


def sample_ids(connection: sa.Connection, numbers: Collection[int]) -> dict[int, str]:
    """Translate a dataset's keys into the ids that owners know."""
    query = sa.select(samples.c.number, samples.c.id).where(samples.c.number.in_(numbers))
    return {row.number: row.id for row in connection.execute(query)}
