"""References to other owners' green samples, which only the server can read.

A reference is the sample's number, encrypted with AES-SIV for one account. No two are alike, even
for one sample, so they say nothing of which neighbours are the same or have the same holder.
"""

import base64
import hmac
import secrets
import struct

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from malkin_core.errors import InputError
from malkin_core.wire.notes import REFERENCE_PREFIX

# The number, the start of the id, and a salt. A restored server may give a number out again.
_LAYOUT = struct.Struct(">Q4s5s")


class References:
    """Makes and reads one account's references."""

    def __init__(self, server_secret: bytes, account_id: int) -> None:
        self._cipher = AESSIV(hmac.digest(server_secret, b"neighbour references", "sha512"))
        self._account = [str(account_id).encode()]

    def make(self, number: int, sample_id: str) -> str:
        plain = _LAYOUT.pack(number, bytes.fromhex(sample_id), secrets.token_bytes(5))
        sealed = self._cipher.encrypt(plain, self._account)
        return REFERENCE_PREFIX + base64.urlsafe_b64encode(sealed).decode()

    def read(self, reference: str) -> tuple[int, str]:
        """Return the sample's number and the start of its id, whether or not it is still stored."""
        try:
            sealed = base64.urlsafe_b64decode(reference.removeprefix(REFERENCE_PREFIX))
            number, id_start, _ = _LAYOUT.unpack(self._cipher.decrypt(sealed, self._account))
        except (ValueError, InvalidTag):
            raise InputError(
                "that is no reference that your account was given: copy one whole from "
                "`owner similar`"
            ) from None
        return number, id_start.hex()
