"""Which characters of a user's text may be shown as they are."""

# Python calls these unprintable, but Persian, Indic scripts and emoji need them.
_JOINERS = "\u200c\u200d"


def is_printable(character: str) -> bool:
    return character.isprintable() or character in _JOINERS
