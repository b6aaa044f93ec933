"""Judge the ledger's samples with the portable models, each only once for each model."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from malkin_core.kinds import Kind
from malkin_core.wire.changes import name_of
from malkin_core.wire.verdicts import Verdict
from malkin_owner.state.reported import LISTED, Reported, Seen
from malkin_owner.state.session import OwnerSession


def judge_anew(
    session: OwnerSession, ids: Collection[str], last: Mapping[str, Seen]
) -> Iterator[tuple[str, Kind, Verdict, Seen]]:
    """Yield each sample's verdict, unless `last` has it from the same model or there is none."""
    if not (stamps := _stamps(session)):
        return
    for id_ in ids:
        if id_ in last and last[id_].portable_model in stamps.values():
            continue
        sample = session.ledger.sample(id_)
        if sample and (verdict := session.models.verdict_if_any(sample)):
            yield id_, sample.kind, verdict, Seen(name_of(verdict), stamps.get(sample.kind))


def verdict_names(session: OwnerSession, ids: Collection[str]) -> dict[str, str]:
    """Name the verdicts of those samples that a portable model here can judge."""
    if not (ids and (stamps := _stamps(session).values())):
        return {}
    reported = Reported(session.home)
    last = reported.seen(LISTED, ids)
    if new := {id_: seen for id_, _, _, seen in judge_anew(session, ids, last)}:
        reported.save(LISTED, 0, new)
    return {id_: seen.name for id_, seen in (last | new).items() if seen.portable_model in stamps}


def _stamps(session: OwnerSession) -> dict[Kind, str]:
    """Return, for each portable model here, a text that changes when the model is replaced."""
    stamps = {}
    for kind in Kind:
        with suppress(FileNotFoundError):
            stamps[kind] = f"{kind} {session.models.file(kind).stat().st_mtime_ns}"
    return stamps
