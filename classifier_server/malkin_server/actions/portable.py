"""Hand out portable models, and keep each account's choice about teaching them."""

from malkin_core.kinds import Kind
from malkin_core.wire.accounts import Scope
from malkin_core.wire.portable import PortableChoice, PortableOffer
from malkin_models.serving.portable import public_key_of
from malkin_server.actions.context import User, needs
from malkin_server.store import portable

# A file weighs about as much as this many tensors, and counts so against the rate limit.
_TENSORS_A_FILE = 1000


@needs(Scope.CLASSIFY)
def portable_offer(user: User) -> PortableOffer:
    """The Ed25519 key that checks portable models, and the kinds that have one."""
    with user.read() as connection:
        key = public_key_of(portable.signing_key(connection))
        return PortableOffer(key, portable.offered(connection))


@needs(Scope.CLASSIFY)
def signed_file(user: User, kind: Kind, held: str) -> tuple[str, bytes | None]:
    """Return the file's checksum, and the file unless `held` names that checksum."""
    with user.read() as connection:
        checksum = portable.etag(connection, kind)
        if checksum in held:
            return checksum, None
        user.charge(_TENSORS_A_FILE)
        return checksum, portable.content(connection, kind)


@needs(Scope.CLASSIFY)
def get_choice(user: User) -> PortableChoice:
    """Whether portable models learn from the account's amber samples. At first they do not."""
    return PortableChoice(user.fetch(portable.is_on, user.id))


@needs(Scope.MANAGE)
def choose(user: User, request: PortableChoice) -> PortableChoice:
    """Turning it off takes back the portable models that may have learned those samples."""
    with user.write() as connection:
        portable.choose(connection, user.name, user.id, on=request.on)
    return request
