"""An owner's samples in the formats of other tools. Built here, where the hashes are."""

from collections.abc import Callable

from malkin_core.errors import InputError
from malkin_core.labels.labelling import Paths
from malkin_owner.exports import misp, stix, tables
from malkin_owner.exports.records import Export, gather
from malkin_owner.results import ExportFormat
from malkin_owner.samples import stored
from malkin_owner.state.session import OwnerSession

RENDERERS: dict[ExportFormat, Callable[[Export], str]] = {
    ExportFormat.STIX: stix.render,
    ExportFormat.MISP: misp.render,
    ExportFormat.CSV: tables.render_csv,
    ExportFormat.JSONL: tables.render_jsonl,
}


def export(session: OwnerSession, format: str, targets: Paths | None, local: bool) -> str:
    if format not in RENDERERS:
        raise InputError(f"unknown format {format!r}: choose from {', '.join(ExportFormat)}")
    ids = None if targets is None else set(stored.find(session, targets, local))
    samples = stored.in_ledger(session, ids) if local else stored.own_samples(session, ids)
    return RENDERERS[ExportFormat(format)](gather(session, samples, local))
