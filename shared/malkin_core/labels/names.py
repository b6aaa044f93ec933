"""The names of families and accounts: how they are spelled, and which text names no family."""

import re
import unicodedata
from functools import lru_cache

from malkin_core.errors import InputError, LabelError

MAX_NAME_LENGTH = 100

# These three patterns are matched with a name's key.
_NONE = re.compile(
    r"[-?.\[\]{}()\"' –—]*|[#<(\[]?(n/?a|n\.a\.|nan|null|none|nil|unknown|blank)[>)\]]?|\\n"
    r"|undefined|unlabell?ed|unclassified|unidentified|no[ _-]?(family|label)"
    r"|singleton(:.*)?"  # AVClass
    r"|#(ref!|value!|name\?|null!)"  # a spreadsheet's failed formula
)
_HASH = re.compile(
    r"[0-9a-f]{32}"
    # Scanners put a hash's first digits in a name, as in `Artemis!0A1B2C3D4E5F`.
    r"|(?=[a-f]{0,15}[0-9])[0-9a-f]{16}|(?=[a-f]{0,11}[0-9])(?=[0-9]{0,11}[a-f])[0-9a-f]{12}"
    r"|![0-9]{12}"
    r"|([0-9a-f]{2}[ :-]){15}[0-9a-f]{2}"  # byte by byte
    r"|[0-9a-z+/]{22}="  # Base64
    r"|[0-9]:[0-9a-z+/]{12,64}:[0-9a-z+/]{6}"  # ssdeep
)
_BENIGN = re.compile(
    r"(?<![a-z])(benign|(benign|good|clean)ware)(?![a-z])"
    r"|^(clean|good|harmless|legit(imate)?|(white|allow)[ _-]?list(ed)?|known[ _-]?good"
    r"|no[nt][ _-]?mal(ware|icious))([ _-]?(files|samples|apps))?$"
)

_AS_REAL_NUMBER = re.compile(r"[0-9]{1,9}\.0+|[0-9](\.[0-9]+)?[eE]\+?0?[0-9]")
# `FAM:zbot|19,CLASS:backdoor|8`: tags with their votes, the most votes first.
AVCLASS_TAGS = re.compile(r"[^\s,|]+\|[0-9]+(,[^\s,|]+\|[0-9]+)*")
_AVCLASS_CATEGORY = re.compile(r"(FAM|UNK|CLASS|BEH|FILE):")
_MWDB_PREFIX = re.compile(
    r"(?<![\w:])"
    r"(malkin|ripped|contains|maybe|src|uploader|feed|runnable|archive|dump|script|yara|et):"
)
# Tags without a prefix that say what a file is or does, and not whose it is.
_GENERIC = re.compile(
    r"exe|dll|elf|apk|dex|pe|msi|zip|x86|x64|32|64|arm|mips|win(32|64|dows)|linux|android|\.?net"
    r"|dotnet|(un)?packed|upx|signed|malware|malicious|suspicious|trojan|rat|stealer|loader|dropper"
    r"|downloader|ransomware|backdoor|worm|virus|botnet|banker|miner|spyware|adware|todo|test",
    re.IGNORECASE,
)
# What scanners call malware whose family they do not know.
_SCANNERS_WORD = re.compile(r"agent|gen(eric)?|heur(istic)?|bot|inject(or)?|crypt|ransom|w32|msil")


def clean_name(text: str, what: str) -> str:
    """Tidy a name's spaces and Unicode form, or raise an error that calls it `what`."""
    name = " ".join(unicodedata.normalize("NFKC", text).split())
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"{what} must have 1 to {MAX_NAME_LENGTH} characters, not {len(name)}")
    if not name.isprintable():
        raise InputError(f"{what} holds a control character: {name!r}")
    return name


def clean_family(text: str | None) -> str | None:
    """Return None for no family: a blank, a tool's word for none, or anything that holds a hash.

    Every member reads every family's name, and a hash there would tell them who has which file.
    """
    if text is None or _is_no_family(text):
        return None
    return clean_name(text, "a family name")


def typed_family(text: str | None) -> str | None:
    """Like `clean_family`, for a name that the user gave by itself: then a hash is an error."""
    if text is not None and holds_hash(text):
        raise InputError(
            "a family name cannot hold a file's hash, since every member would read it: "
            "choose another name"
        )
    return clean_family(text)


def holds_hash(text: str) -> bool:
    return _HASH.search(name_key(text)) is not None


def is_benign(family: str | None) -> bool:
    """Whether this name stands for harmless software, not for a family of malware."""
    return family is not None and _BENIGN.search(name_key(family)) is not None


def is_generic(name: str) -> bool:
    """Whether this name only says what sort of file or malware something is."""
    words = re.split(r"[ ._/:-]+", name_key(name))
    return all(_GENERIC.fullmatch(word) or _SCANNERS_WORD.fullmatch(word) for word in words)


def name_key(name: str) -> str:
    """The form in which names are compared: without case, odd spaces or Unicode variants."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


@lru_cache(4096)
def families_in(cell: str, holds_tags: bool) -> tuple[str, ...]:
    """The families that a table's cell names: itself, or those among AVClass's or MWDB's tags."""
    cell = unicodedata.normalize("NFKC", cell)
    if AVCLASS_TAGS.fullmatch(cell) and (holds_tags or _AVCLASS_CATEGORY.match(cell)):
        names = _avclass_family(cell)
    elif holds_tags or _MWDB_PREFIX.search(cell):
        names = _mwdb_families(cell)
    elif _AS_REAL_NUMBER.fullmatch(cell) and float(cell).is_integer():
        names = [str(int(float(cell)))]  # A data frame writes 1 as `1.0` once any is missing.
    else:
        names = [cell]
    # A name that is too long or unprintable stays, so that it fails only its own samples.
    return tuple({name_key(name): name for name in names if not _is_no_family(name)}.values())


def _is_no_family(text: str) -> bool:
    return _NONE.fullmatch(name_key(text)) is not None or holds_hash(text)


def _avclass_family(cell: str) -> list[str]:
    """AVClass's own choice: the first tag that is a family, or that its taxonomy lacks."""
    if not _AVCLASS_CATEGORY.match(cell):
        raise LabelError("these AVClass tags do not say which is a family: run AVClass2 with `-p`")
    tags = (tag.partition("|")[0].split(":") for tag in cell.split(","))
    return [tag[-1] for tag in tags if tag[0] in ("FAM", "UNK")][:1]


def _mwdb_families(cell: str) -> list[str]:
    """The families among MWDB's tags: those after `ripped:`, or else tags without a prefix."""
    # A script may have written the tags as a list, or as the API's `{"tag": ...}` objects.
    tags = re.findall(r"[^\s,;|'\"\[\]{}]+", re.sub(r"(['\"])tag\1:", "", cell))
    ripped = {tag.removeprefix("ripped:") for tag in tags if tag.startswith("ripped:")}
    plain = {tag for tag in tags if ":" not in tag and not _GENERIC.fullmatch(tag)}
    return sorted(ripped & plain or ripped or plain)
