"""Read other tools' lists of family names: a MISP galaxy's clusters, and AVClass's files."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from malkin_core.errors import InputError, LabelError
from malkin_core.labels.tables import read_text

# A family's main name, and its other names.
Listed = tuple[str, list[str]]

# ATT&CK writes `Emotet - S0367`, and Malpedia `Mirai (ELF)`.
_QUALIFIER = re.compile(
    r"( - [A-Z]\d{4}| \((Windows|ELF|OS X|Android|iOS|Powershell|VBScript|Javascript|Python)\))$"
)
# The categories of AVClass's tags that are no families.
_NOT_A_FAMILY = re.compile(r"(BEH|CLASS|FILE|GEN):\S+", re.IGNORECASE)


def read_alias_lists(paths: Sequence[Path]) -> list[Listed]:
    """Return the families that these files list. AVClass's files are read as one set."""
    listed, avclass = [], _AvClass()
    for path in _with_taxonomies(paths):
        try:
            text = read_text(path).strip()
            if text.startswith(("{", "[")):
                listed += _galaxy(text)
            else:
                avclass.add(path, text)
        except LabelError as error:
            raise InputError(f"{path}: {error}") from error
    listed += avclass.families()
    if not any(others for _, others in listed):
        raise InputError(
            "these files give no family a second name. Of AVClass's files, only the tagging and "
            "aliases files do; of a galaxy's, the one under clusters/, if it has synonyms"
        )
    return listed


def _with_taxonomies(paths: Sequence[Path]) -> list[Path]:
    """Add the taxonomy that lies beside a tagging file, unless one is given."""
    if any(".taxonomy" in path.suffixes for path in paths):
        return list(paths)
    beside = [path.with_suffix(".taxonomy") for path in paths if path.suffix == ".tagging"]
    return [*paths, *filter(Path.exists, beside)]


def _galaxy(text: str) -> list[Listed]:
    try:
        return list(_clusters(json.loads(text)))
    except (json.JSONDecodeError, RecursionError) as error:
        raise LabelError(f"it is not valid JSON: {error}") from error
    except (AttributeError, KeyError, TypeError) as error:
        raise LabelError(
            "it holds no galaxy clusters: give a file from misp-galaxy's clusters/ folder, "
            "or an export of a galaxy from MISP"
        ) from error


def _clusters(document: Any) -> Iterator[Listed]:
    """Yield the clusters of a misp-galaxy file, or of an export in MISP's own format."""
    if isinstance(document, list):
        for part in document:
            yield from _clusters(part)
    elif wrapper := next((k for k in ("values", "response", "GalaxyCluster") if k in document), ""):
        yield from _clusters(document[wrapper])
    else:
        name, elements = document["value"].strip(), document.get("GalaxyElement") or []
        synonyms = (document.get("meta") or {}).get("synonyms") or []
        others = [synonyms] if isinstance(synonyms, str) else list(synonyms)
        others += [element["value"] for element in elements if element["key"] == "synonyms"]
        if _QUALIFIER.search(name):
            others.insert(0, _QUALIFIER.sub("", name))
        # AVClass's own galaxy lists all its tags, each with its category as the description.
        is_family = not _NOT_A_FAMILY.fullmatch(document.get("description") or "")
        if is_family and not (document.get("revoked") or document.get("deleted")):
            yield name, [other.strip() for other in others]


@dataclass
class _AvClass:
    """The lines of AVClass's files: a tag or a generic word, or a word and what it stands for."""

    is_family: dict[str, bool] = field(default_factory=dict)
    rules: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    has_taxonomy: bool = False
    tagging: Path | None = None

    def add(self, path: Path, text: str) -> None:
        # An expansion says that one tag implies another, not that the two are the same.
        if ".expansion" in path.suffixes:
            return
        for number, line in enumerate(text.splitlines(), 1):
            words = line.partition("#")[0].lower().split()
            if not all(re.fullmatch(r"[\w:.+-]+", word) for word in words):
                raise LabelError(
                    f"line {number} is neither JSON nor one of AVClass's, whose words are "
                    f"separated by tabs or spaces: {line[:60]!r}"
                )
            names = [word.rpartition(":")[2] for word in words]
            if len(words) == 1:
                self.is_family[names[0]] = words[0].startswith(("fam:", "unk:"))
                self.has_taxonomy |= ":" in words[0]
            elif words:
                self.rules[names[0]].update(set(names[1:]) - {names[0]})
                if len(words) > 2 or ".tagging" in path.suffixes:
                    self.tagging = path

    def families(self) -> list[Listed]:
        if self.tagging and not self.has_taxonomy:
            raise InputError(
                f"{self.tagging} also maps words to classes and behaviours, and only AVClass's "
                "taxonomy says which tags are families: give that file too"
            )
        others = defaultdict(list)
        # A rule that starts from a tag of the taxonomy is an expansion.
        for word in sorted(self.rules.keys() - self.is_family.keys()):
            for tag in self._ends(word):
                if self.is_family.get(tag, True):  # AVClass takes an unknown tag for a family.
                    others[tag].append(word)
        return list(others.items())

    def _ends(self, word: str) -> list[str]:
        """Follow a word's rules, and theirs, to the tags where they end. A circle has none."""
        seen, waiting, ends = {word}, [word], list[str]()
        while waiting:
            for tag in sorted(self.rules[waiting.pop()] - seen):
                seen.add(tag)
                goes_on = self.rules.get(tag) and tag not in self.is_family
                (waiting if goes_on else ends).append(tag)
        return ends
