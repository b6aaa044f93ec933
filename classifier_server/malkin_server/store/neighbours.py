"""Read a stored sample as the query of a search for similar ones."""

import sqlalchemy as sa

from malkin_core.codecs.tensor import Tensor, decode_blobs
from malkin_server.store import codecs, kinds
from malkin_server.store.accounts import Caller
from malkin_server.store.samples import belongs_to, no_such_sample
from malkin_server.store.schema import samples, tensors


def tensors_of(
    connection: sa.Connection, caller: Caller, sample_id: str
) -> tuple[int, list[Tensor]]:
    """Return the number of the caller's sample, and its tensor under each codec that it has."""
    query = sa.select(tensors).join(samples).where(belongs_to(caller, [sample_id]))
    rows = connection.execute(query.where(kinds.is_known(samples.c.kind))).all()
    if not rows:
        raise no_such_sample(sample_id)
    found = []
    for row in rows:
        shape = codecs.load(connection, row.codec_id).shape
        [codes], [scales] = decode_blobs([row.codes], [row.scales], shape)
        found.append(Tensor(row.codec_id, codes, scales))
    return rows[0].sample, found
