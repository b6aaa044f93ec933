"""What each TLP marking allows. Every query that looks across owners asks here."""

import sqlalchemy as sa

from malkin_core.wire.states import Tlp
from malkin_server.store.schema import accounts, samples

TRAINING = (Tlp.AMBER, Tlp.GREEN)
VISIBLE_TO_OTHERS = (Tlp.GREEN,)


def may_train() -> sa.ColumnElement[bool]:
    return samples.c.tlp.in_(TRAINING)


def needs_consent() -> sa.ColumnElement[bool]:
    """Select the samples that teach portable models only if their account has said so."""
    return samples.c.tlp == Tlp.AMBER


def may_leave() -> sa.ColumnElement[bool]:
    """Select the samples that portable models may learn from."""
    consents = samples.c.account_id.in_(sa.select(accounts.c.id).where(accounts.c.portable))
    return (samples.c.tlp == Tlp.GREEN) | (needs_consent() & consents)


def is_shown() -> sa.ColumnElement[bool]:
    """Select the samples that other owners may find, and ask their holder about."""
    return samples.c.tlp.in_(VISIBLE_TO_OTHERS)


def visible_to(account_id: int) -> sa.ColumnElement[bool]:
    return (samples.c.account_id == account_id) | is_shown()
