"""Seal and open the shared ledger's entries, with AES-SIV under a key made from the account's.

An entry opens only for the account and the sample that it was sealed for. The same path always
gives the same ciphertext, by which the server knows a repeat.
"""

import secrets
import struct

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from malkin_core.errors import DamagedError
from malkin_core.labels.names import name_key
from malkin_core.wire.shared_ledger import MAX_SEALED_BYTES
from malkin_owner.state.keys import AccountKey
from malkin_owner.state.shared_paths import SamplePath

# The first byte says what an entry holds. One that only a later release knows is passed over.
_PATH, _WITHDRAWN, _TURNED_RED = b"p", b"w", b"r"
# That byte, whether the hash is a file's SHA-256, and the lengths of the file's name and the path.
_HEADER = struct.Struct("!c?BH")
_TAG_BYTES = 16
_SMALLEST_SEALED = 256


class Sealer:
    def __init__(self, key: AccountKey, account: str) -> None:
        derivation = HKDF(SHA256(), length=64, salt=None, info=b"malkin shared ledger")
        self._cipher = AESSIV(derivation.derive(bytes.fromhex(key.secret)))
        self._account = name_key(account).encode()

    def seal_path(self, entry: SamplePath) -> bytes:
        """Pad to a power of two, and cut a path that is too long for the largest."""
        file = entry.file.encode()
        path = entry.path[: MAX_SEALED_BYTES - _TAG_BYTES - _HEADER.size - len(file)]
        content = _HEADER.pack(_PATH, bool(entry.sha256), len(file), len(path)) + file + path
        size = max(_SMALLEST_SEALED, 1 << (len(content) + _TAG_BYTES - 1).bit_length())
        return self._seal(entry.id, content.ljust(size - _TAG_BYTES, b"\0"))

    def open_path(self, sample_id: str, sealed: bytes) -> SamplePath | None:
        content = self._open(sample_id, sealed)
        if not content.startswith(_PATH):
            return None
        _, has_sha256, file_length, path_length = _HEADER.unpack_from(content)
        rest = content[_HEADER.size :]
        file, path = rest[:file_length].decode(), rest[file_length:][:path_length]
        return SamplePath(sample_id, file, path, file.split()[-1] if has_sha256 else None)

    def seal_reason(self, sample_id: str, is_red: bool) -> bytes:
        """The random bytes hide whether two withdrawals of a sample had the same reason."""
        reason = _TURNED_RED if is_red else _WITHDRAWN
        return self._seal(sample_id, reason + secrets.token_bytes(15))

    def says_red(self, sample_id: str, sealed: bytes) -> bool:
        return self._open(sample_id, sealed).startswith(_TURNED_RED)

    def _seal(self, sample_id: str, content: bytes) -> bytes:
        return self._cipher.encrypt(content, [self._account, sample_id.encode()])

    def _open(self, sample_id: str, sealed: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed, [self._account, sample_id.encode()])
        except InvalidTag:
            raise DamagedError(f"an entry of the sample {sample_id} does not open") from None
