"""Look at the state of the consortium: what the console shows that the API does not send."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from math import prod

from malkin_core.errors import NoModelError, UnavailableError
from malkin_core.kinds import Kind
from malkin_core.wire.accounts import Scope
from malkin_core.wire.families import Family
from malkin_core.wire.states import Tlp
from malkin_core.wire.training import ModelRecord, OwnerGain
from malkin_core.wire.verdicts import DEFAULT_CLUSTER_SIZE
from malkin_models.arrays import Floats, flatten
from malkin_server.actions.context import User, admin_only, needs
from malkin_server.analysis import emerging
from malkin_server.store import (
    browsing,
    codecs,
    dispute_lists,
    families,
    kinds,
    models,
    server_state,
    stored_tensors,
    sweeps,
)


@dataclass(frozen=True)
class OwnGain:
    """A served model, and what sharing has gained one owner in it."""

    kind: Kind
    version: int
    created_at: str
    own: OwnerGain | None


@dataclass(frozen=True)
class CodecFacts:
    """What a codec's tensors hold. Unless it `is_current`, only the served model still reads it."""

    id: str
    kind: Kind
    is_current: bool
    values: int
    has_opcodes: bool
    has_traits: bool


@dataclass(frozen=True)
class Revisions:
    """Values that change with the samples, the registries, the served models and the codecs.

    `models` also changes with a registry, which gives a model's families their names.
    """

    samples: int
    registries: list[int]
    models: list[tuple[int | None, int]]
    codecs: list[str]


@needs(Scope.CLASSIFY)
def codec_facts(user: User) -> list[CodecFacts]:
    found = []
    for used in user.server.inference.refresh():
        for codec_id in dict.fromkeys([used.current, used.serving or used.current]):
            codec = user.fetch(codecs.load, codec_id)
            holds = codec.features.has_opcodes, codec.features.traits_view is not None
            is_current = codec_id == used.current
            found.append(CodecFacts(codec_id, used.kind, is_current, prod(codec.shape), *holds))
    return found


@needs(Scope.UPLOAD)
def count_by_tlp(user: User) -> dict[Tlp, int]:
    return user.fetch(browsing.count_by_tlp, user.id)


@needs(Scope.UPLOAD)
def count_own_disputes(user: User) -> int:
    return user.fetch(dispute_lists.count_of_owner, user.id)


@needs(Scope.UPLOAD)
def own_revision(user: User) -> int:
    """A number that grows whenever the account changes something."""
    return user.fetch(browsing.latest_entry, user.name)


@needs(Scope.UPLOAD)
def is_being_judged(user: User) -> bool:
    """Whether some of the account's stored verdicts may still be an earlier model's."""
    return bool(user.fetch(sweeps.due, list(user.server.inference.served), user.id))


@needs(Scope.UPLOAD)
def own_gains(user: User) -> list[OwnGain]:
    """A report speaks of every owner, so return this owner's entry and no more."""
    return [
        OwnGain(model.kind, model.version, model.created_at, model.report.owners.get(user.name))
        for model in user.fetch(models.served_records)
    ]


@admin_only
def served_models(admin: User) -> list[ModelRecord]:
    return admin.fetch(models.served_records)


@admin_only
def revision_of(admin: User, kind: Kind) -> int:
    return admin.fetch(kinds.states)[kind].revision


@admin_only
def revisions(admin: User) -> Revisions:
    states = admin.fetch(kinds.states).values()
    return Revisions(
        samples=sum(state.revision for state in states),
        registries=[state.registry_revision for state in states],
        models=[(state.model_version, state.registry_revision) for state in states],
        codecs=[state.codec_id for state in states],
    )


@admin_only
def kept_versions(admin: User) -> set[int]:
    return admin.fetch(server_state.kept_versions)


@admin_only
def rolled_back_kinds(admin: User) -> list[Kind]:
    return [kind for kind, state in admin.fetch(kinds.states).items() if state.is_rolled_back]


@admin_only
def pending_withdrawals(admin: User) -> int:
    return admin.fetch(server_state.count_pending_withdrawals)


@admin_only
def count_disputes(admin: User) -> tuple[int, int]:
    """How many conflicts are open, and how many samples are set aside."""
    return admin.fetch(dispute_lists.counts)


@admin_only
def cluster_names(admin: User) -> dict[str, str]:
    """By a cluster's id, the name that a ruling in force gives it."""
    return admin.fetch(dispute_lists.cluster_names)


@admin_only
def shared_clusters(admin: User) -> emerging.Survey:
    """The clusters across owners, for a background thread. It waits its turn, free of charge."""
    server = admin.server
    while True:
        server.inference.refresh()
        served = dict(server.inference.served)
        try:
            return emerging.survey(server.database, served, None, DEFAULT_CLUSTER_SIZE)
        except NoModelError:
            return emerging.Survey([], 0, 0)
        except UnavailableError:  # It has waited a second for another survey.
            continue


@admin_only
def learned_names(admin: User, kind: Kind) -> set[str]:
    """The families that the kind's served model can name."""
    served = admin.server.inference.served.get(kind)
    return set(served.names if served else ())


@admin_only
def unlearned(admin: User, found: Collection[Family]) -> dict[Kind, int]:
    """For each kind with a served model, how many families with samples it has yet to learn."""
    learned = {kind: names for kind in Kind if (names := learned_names(admin, kind))}
    waiting = (f for f in found if f.kind in learned and f.name not in learned[f.kind])
    return Counter(family.kind for family in waiting if family.samples)


@admin_only
def kinds_with_samples(admin: User) -> list[Kind]:
    return admin.fetch(kinds.with_samples)


@admin_only
def fullest_codec(admin: User, kind: Kind) -> str:
    """The codec with the most tensors. While owners sync to a new one, it is the served model's."""
    with admin.read() as connection:
        state = kinds.states(connection)[kind]
        version = state.model_version
        return models.get(connection, version).codec_id if version else state.codec_id


@admin_only
def tensors_across_families(admin: User, codec_id: str, limit: int) -> tuple[list[int], Floats]:
    """The numbers of some samples that may train, and their tensors as vectors."""
    numbers, values = admin.fetch(stored_tensors.across_families, codec_id, limit)
    return numbers, flatten(values) if numbers else values


@admin_only
def families_and_owners(
    admin: User, kind: Kind, numbers: Collection[int]
) -> dict[int, tuple[str | None, str]]:
    """By number, the family and owner of those samples that still may train."""
    with admin.read() as connection:
        registry = families.registry(connection, kind)
        rows = stored_tensors.families_and_owners(connection, numbers)
    return {number: (registry.get(key), owner) for number, key, owner in rows}
