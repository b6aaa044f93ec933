"""Every format and container that malkin reads, and how a file is matched with one.

The first entry that recognises a file wins. `interface.py` tells how to add one.
"""

import re
from collections.abc import Callable
from itertools import islice
from typing import NoReturn

from malkin_core.errors import UnsupportedError, WrongOptionError
from malkin_core.kinds import Kind
from malkin_core.readers import streams
from malkin_core.readers.apps import JAR_MARK, bundled_apks, is_app, is_package
from malkin_core.readers.archives import Archive, is_tar
from malkin_core.readers.content import HEAD_BYTES, Content
from malkin_core.readers.interface import Container, Format, Source, lazily, starts_with
from malkin_core.readers.listings import LISTING_FORMATS, read_any_listing
from malkin_core.spelling.processors import PROCESSORS

_SMALI = re.compile(r"[\r\n][ \t]*+\.(?:class[ \t][^\r\n]*;|method[ \t][^\r\n(]*+\()")
_REPORT = re.compile(r'\s*+\{.*?"(?:opcodes|traits)"\s*+:', re.DOTALL)
_ROW = re.compile(r"\S[^\r\n]*")
_DUMP_ROW = re.compile(r"\s*+[0-9a-f]{4,16}:?((?:[ \t]++(?:[0-9a-f]{2}|\?\?))*+)\s*", re.IGNORECASE)
_ROWS_THAT_DECIDE = 20

_USE_BYTES = "use `--kind bytes`"
_USE_LISTING = "use a disassembler's listing of it, or `--kind bytes`"
_USE_APK = "use the APK, or its deodexed smali"
_UNPACK = "unpack it first"
_MACH_O = (b"\xfe\xed\xfa\xce", b"\xfe\xed\xfa\xcf", b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe")


def _is_smali(content: Content) -> bool:
    # Most lists of opcodes have no dot, which is far quicker to see.
    return "." in content.head_text and _SMALI.search("\n" + content.head_text) is not None


def _is_report(content: Content) -> bool:
    return _REPORT.match(content.head_text) is not None


def _is_hexdump(content: Content) -> bool:
    rows = [row[0] for row in islice(_ROW.finditer(content.head_text), _ROWS_THAT_DECIDE + 1)]
    if len(rows) > _ROWS_THAT_DECIDE or len(content.head) == HEAD_BYTES:
        del rows[-1:]  # Perhaps cut short.
    # Most rows will do: the reader then names a stray line, where `raw` would picture the text.
    matches = [_DUMP_ROW.fullmatch(row) for row in rows]
    return 2 * sum(1 for match in matches if match and match[1]) > len(matches)


def _picture(name: str, recognises: Callable[[Content], bool] | None = None) -> Format:
    read, values = lazily("byte_images", "read_byte_image"), lazily("byte_images", "byte_values")
    return Format(name, [Kind.BYTES], read, recognises, byte_values=values)


def _refused(
    what: str,
    remedy: str,
    recognises: Callable[[Content], bool] | None = None,
    recognises_archive: Callable[[Archive], bool] | None = None,
) -> Format:
    """A format of no kind, whose reader says what the file is and what to do instead."""

    def refuse(_: Source) -> NoReturn:
        raise UnsupportedError(f"{what} is not supported: {remedy}")

    return Format(what, (), refuse, recognises, recognises_archive)


def _marked(*marks: bytes) -> Callable[[Content], bool]:
    """Recognise a container even if it is cut off within its mark: `BZ` is a mnemonic too."""
    return lambda content: any(
        content.head and mark.startswith(content.head[: len(mark)]) for mark in marks
    )


CONTAINERS = [
    # A tar begins with a member's name, which could pass for any of the marks below.
    Container("tar", lambda content: is_tar(content.head), lazily("tars", "open_tar")),
    Container("gzip", _marked(b"\x1f\x8b\x08"), streams.open_gzip),
    Container("xz", _marked(b"\xfd7zXZ\0"), streams.open_xz),
    Container("bzip2", _marked(*(b"BZh%d1AY&SY" % n for n in range(10))), streams.open_bzip2),
    Container("Zstandard", _marked(b"\x28\xb5\x2f\xfd"), streams.open_zstandard),
    Container("zlib", streams.is_zlib, streams.open_zlib),
    Container("7z", _marked(b"7z\xbc\xaf\x27\x1c"), lazily("seven_zip", "SevenZip")),
    Container("zip", _marked(b"PK\x03\x04", b"PK\x05\x06"), lazily("zips", "open_zip")),
]

FORMATS = [
    Format("elf", PROCESSORS, lazily("binaries", "read_program"), starts_with(b"\x7fELF")),
    Format(
        "pe", [*PROCESSORS, Kind.DOTNET], lazily("binaries", "read_program"), starts_with(b"MZ")
    ),
    Format("code", [Kind.X86], lazily("binaries", "read_program")),
    Format("dex", [Kind.DALVIK], lazily("android", "read_dex"), starts_with(b"dex\n")),
    Format("apk", [Kind.DALVIK], lazily("android", "read_apk"), recognises_archive=is_app),
    _picture("png", starts_with(b"\x89PNG\r\n\x1a\n")),
    # What is known, but not read.
    _refused("a Mach-O file", _USE_LISTING, starts_with(*_MACH_O)),
    _refused(
        "a universal Mach-O file or a Java class", _USE_LISTING, starts_with(b"\xca\xfe\xba\xbe")
    ),
    _refused("an ar archive (a static library)", _USE_LISTING, starts_with(b"!<arch>\n")),
    _refused("a WebAssembly module", _USE_BYTES, starts_with(b"\0asm")),
    _refused("an optimised DEX (ODEX) file", _USE_APK, starts_with(b"dey\n")),
    _refused("a compact DEX file", _USE_APK, starts_with(b"cdex")),
    _refused("a VDEX file", _USE_APK, starts_with(b"vdex")),
    _refused("a PDF document", _USE_BYTES, starts_with(b"%PDF-")),
    _refused("an OLE file (Office or MSI)", _USE_BYTES, starts_with(b"\xd0\xcf\x11\xe0")),
    _refused("a JPEG picture", "save byte images as PNG", starts_with(b"\xff\xd8\xff")),
    _refused("a RAR archive", _UNPACK, starts_with(b"Rar!\x1a\x07")),
    _refused("a cabinet (CAB) archive", _UNPACK, starts_with(b"MSCF\0")),
    _refused("a JAR file", _USE_BYTES, recognises_archive=is_package(JAR_MARK)),
    _refused(
        "an Office document", _USE_BYTES, recognises_archive=is_package("[Content_Types].xml")
    ),
    # Text comes last: it has no magic number, and any of the above may hold some.
    Format("report", set(Kind) - {Kind.BYTES}, lazily("reports", "read_report"), _is_report),
    _picture("hexdump", _is_hexdump),
    Format("smali", [Kind.DALVIK], lazily("android", "read_smali"), _is_smali),
    # These are never recognised here.
    _picture("raw"),
    *(Format(name, PROCESSORS, read_any_listing) for name in LISTING_FORMATS),
]
# What nothing recognises can only be a listing, whose reader tells the disassemblers apart.
_ANY_LISTING = Format("a listing", PROCESSORS, read_any_listing)


def named_format(name: str, kind: Kind | None = None) -> Format:
    """The format that `--format` names."""
    readable = {format.name: format for format in FORMATS if format.kinds}
    if name not in readable:
        raise WrongOptionError(
            f"unknown format {name!r}: choose from {', '.join(sorted(readable))}"
        )
    if _needs_raw(readable[name], kind):
        raise WrongOptionError(f"the format {name} gives opcodes, not bytes: leave out `--format`")
    return readable[name]


def container_of(content: Content, named: Format | None = None) -> Container | None:
    """The container that a file is, if any. `--format raw` unpacks nothing."""
    if named and named.name == "raw":
        return None
    return next((container for container in CONTAINERS if container.recognises(content)), None)


def format_of_file(content: Content, kind: Kind | None) -> Format:
    """Tell a file's format from its first bytes."""
    formats = (one for one in FORMATS if one.recognises and one.recognises(content))
    format = next(formats, _ANY_LISTING)
    return named_format("raw") if _needs_raw(format, kind) else format


def format_of_archive(archive: Archive, kind: Kind | None) -> Format | None:
    """The format of an archive that is one sample. A collection of samples has none."""
    for format in FORMATS:
        if format.recognises_archive and format.recognises_archive(archive):
            return named_format("raw") if _needs_raw(format, kind) else format
    return None


def format_of_folder(folder: Archive) -> Format:
    """The format of a folder that is one app."""
    return named_format("apk" if bundled_apks(folder) else "smali")


def _needs_raw(format: Format, kind: Kind | None) -> bool:
    """With `--kind bytes`, a file of any other kind is pictured as it is."""
    return kind is Kind.BYTES and kind not in format.kinds
