"""Which label of a sample trains: its owner's, unless one of the admin's rulings replaces it."""

from typing import Any

import sqlalchemy as sa

from malkin_server.store import sharing
from malkin_server.store.schema import ruled_labels, samples

# Turning red is a withdrawal, and a sample that comes back from one has a new first revision.
APPLIES = sa.and_(
    ruled_labels.c.sample == samples.c.number,
    ruled_labels.c.is_latest,
    ruled_labels.c.since >= samples.c.first_revision,
    sharing.may_train(),
)
IS_RULED = sa.exists().where(APPLIES).correlate(samples)

# These two need a query that has gone through `with_rulings`.
_HAS_RULING = ruled_labels.c.sample.is_not(None)
LABEL = sa.case((_HAS_RULING, ruled_labels.c.family), else_=samples.c.family)
LABEL_KEY = sa.case((_HAS_RULING, ruled_labels.c.family_key), else_=samples.c.family_key)


def with_rulings(query: sa.Select[*tuple[Any, ...]]) -> sa.Select[*tuple[Any, ...]]:
    """Add to a query of samples each one's ruled label, if it has one."""
    return query.outerjoin_from(samples, ruled_labels, APPLIES)
