"""A MISP event with a `file` object for each record. It is unpublished, and shared with nobody."""

import json
import re
import uuid
from typing import Any

from malkin_core.labels.names import clean_family
from malkin_core.wire.states import DEFAULT_TLP, strictest
from malkin_owner.exports.records import Export, Record, stable_uuid

_OWN_ORGANISATION, _INHERITED = "0", "5"
_UNDEFINED_THREAT, _INITIAL_ANALYSIS = "4", "0"
_FILE_TEMPLATE = {
    "name": "file",
    "meta-category": "file",
    "description": "A file",
    "template_uuid": "688c46fb-5edb-40a3-8273-1af7923e2215",
    "template_version": "25",
}


def render(export: Export) -> str:
    # MISP refuses an object or attribute whose id another event has, so each event has its own.
    event_id = str(uuid.uuid4())
    markings = {record.tlp for record in export.records} or {DEFAULT_TLP}
    event = {
        "uuid": event_id,
        "info": f"Samples of {export.owner}, classified by malkin",
        "date": export.time.date().isoformat(),
        "timestamp": str(int(export.time.timestamp())),
        "published": False,
        "distribution": _OWN_ORGANISATION,
        "threat_level_id": _UNDEFINED_THREAT,
        "analysis": _INITIAL_ANALYSIS,
        "Tag": [{"name": f"tlp:{strictest(*markings)}"}],
        "Object": [_file(event_id, export, record) for record in export.records],
    }
    return json.dumps({"Event": event}) + "\n"


def _file(event_id: str, export: Export, record: Record) -> dict[str, Any]:
    sample, verdict = record.sample, record.verdict
    object_id = stable_uuid(event_id, sample.id, record.path)
    tags, remarks = [f"tlp:{record.tlp}"], [f"malkin sample {sample.id} ({sample.kind})"]
    # Only an analyst's label makes a hash fit for detection, or ties it to a galaxy.
    is_malware = record.label is not None and not export.is_labelled_benign(record)
    if record.label:
        tags.append(_machine_tag("label", record.label))
        if is_malware:
            tags.append(_galaxy_tag(record.label))
    if verdict:
        tags.append(_machine_tag("verdict", clean_family(verdict.family) or "unknown"))
        remarks.append(
            f"model {verdict.model}: nearest to {clean_family(verdict.best) or 'unknown'}, "
            f"confidence {verdict.confidence}, novelty {verdict.novelty}"
        )
    values = {"sha256": record.sha256, "filename": record.file_name, "text": "; ".join(remarks)}
    attributes = [
        {
            "uuid": stable_uuid(object_id, type_),
            "type": type_,
            "object_relation": type_,
            "category": "Other" if type_ == "text" else "Payload delivery",
            "value": value,
            "to_ids": type_ == "sha256" and is_malware,
            "disable_correlation": type_ != "sha256",
            "distribution": _INHERITED,
            "Tag": [{"name": tag} for tag in tags],
        }
        for type_, value in values.items()
        if value
    ]
    return {
        **_FILE_TEMPLATE,
        "uuid": object_id,
        "distribution": _INHERITED,
        "Attribute": attributes,
    }


def _galaxy_tag(family: str) -> str:
    """MISP links this to Malpedia's cluster of that name. Without one, it stays a plain tag."""
    # MISP takes it for a galaxy's tag only if the name has no quote, colon or equals sign.
    name = re.sub("[:=]", "_", family.replace('"', "'"))
    return f'misp-galaxy:malpedia="{name}"'


def _machine_tag(predicate: str, value: str) -> str:
    unquoted = value.replace('"', "'")
    return f'malkin:{predicate}="{unquoted}"'
