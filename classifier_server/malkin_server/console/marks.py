"""The colour and shape that stand for a name in charts.

They depend on the name alone, so they are the same on every page and every day. Among hundreds of
names some colours lie close, and then the shapes mostly differ.
"""

import hashlib

SHAPES = 6  # As many as `charts.html` draws.
# Each stands out from both the light and the dark background.
_LIGHTNESSES = (56, 66, 76)


def colour(name: str) -> str:
    digest = _digest(name)
    hue = int.from_bytes(digest[:2]) % 360
    return f"oklch({_LIGHTNESSES[digest[2] % len(_LIGHTNESSES)]}% 0.16 {hue})"


def shape(name: str) -> int:
    return _digest(name)[3] % SHAPES


def _digest(name: str) -> bytes:
    return hashlib.sha256(name.encode()).digest()
