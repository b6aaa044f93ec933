"""Builds the small benign programs in `programs/` with each toolchain. None is ever run."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pytest

from malkin_core.codecs.codec import starter_codec, upgraded
from malkin_core.sample import Opcodes

OPCODE_VIEWS = slice(2)
SOURCES = Path(__file__).parent / "programs"
# The functions that the sources define, as each language's symbols spell them.
_OWN_NAME = re.compile(r"_?(main|own_\w+)(\.\w+)*$|main\.|_(ZN|R).*\d(own_|(words|orbits)4main)")


@dataclass(frozen=True)
class Toolchain:
    """A compiler's command, the suffix of its sources, and its flag to leave symbols out."""

    command: str
    suffix: str = ".c"
    strip: str = "-s"
    environment: dict[str, str] = field(default_factory=dict)

    @property
    def is_installed(self) -> bool:
        return shutil.which(self.command.split()[0]) is not None


TOOLCHAINS = {
    "glibc": Toolchain("gcc -O2"),
    "glibc-static": Toolchain("gcc -O2 -static"),
    "musl": Toolchain("musl-gcc -O2"),
    "musl-static": Toolchain("musl-gcc -O2 -static"),
    "mingw32": Toolchain("i686-w64-mingw32-gcc -O2"),
    "mingw64": Toolchain("x86_64-w64-mingw32-gcc -O2"),
    "x86-32": Toolchain("i686-linux-gnu-gcc -O2"),
    "x86-32-static": Toolchain("i686-linux-gnu-gcc -O2 -static"),
    "aarch64": Toolchain("aarch64-linux-gnu-gcc -O2"),
    "aarch64-static": Toolchain("aarch64-linux-gnu-gcc -O2 -static"),
    "arm": Toolchain("arm-linux-gnueabihf-gcc -O2"),
    "arm-static": Toolchain("arm-linux-gnueabihf-gcc -O2 -static"),
    "mips": Toolchain("mips-linux-gnu-gcc -O2"),
    "mips-static": Toolchain("mips-linux-gnu-gcc -O2 -static"),
    "powerpc": Toolchain("powerpc-linux-gnu-gcc -O2"),
    "powerpc-static": Toolchain("powerpc-linux-gnu-gcc -O2 -static"),
    "go": Toolchain("go build", ".go", "-ldflags=-s", {"CGO_ENABLED": "0"}),
    "rust": Toolchain("rustc -O", ".rs", "-Cstrip=symbols"),
    "rust-static": Toolchain("rustc -O -Ctarget-feature=+crt-static", ".rs", "-Cstrip=symbols"),
}
_INSTALLED_IN_CI = {
    "glibc",
    "glibc-static",
    "musl",
    "musl-static",
    "mingw32",
    "mingw64",
    "go",
    "rust",
}


def build(folder: Path, source: str, toolchain: str, *flags: str, stripped: bool = False) -> Path:
    """Build a source, such as `words`, unless the folder has that build. Skips without the tool."""
    chain = TOOLCHAINS[toolchain]
    if not chain.is_installed and not (os.environ.get("CI") and toolchain in _INSTALLED_IN_CI):
        pytest.skip(f"{chain.command.split()[0]} is not installed")
    flags += (chain.strip,) * stripped
    # MinGW would add the suffix anyway.
    program = folder / (re.sub(r"\W+", "-", " ".join([source, toolchain, *flags])) + ".exe")
    if not program.exists():
        command = [*chain.command.split(), *flags, "-o", program, SOURCES / (source + chain.suffix)]
        subprocess.run(command, check=True, env=os.environ | chain.environment)
    return program


def own_code(sample: Opcodes) -> np.ndarray:
    """Which instructions the source defines, going by the symbols. Padding is nobody's."""
    is_own = np.zeros(len(sample.sequence), np.bool_)
    for function in sample.functions:
        is_own[function.start : function.stop] |= bool(_OWN_NAME.match(function.name))
    return is_own & ~np.isin(sample.names, ["nop", "int3", "xchg"])[sample.sequence]


def left_out(sample: Opcodes) -> np.ndarray:
    """Which instructions the reader took for runtime."""
    is_runtime = np.zeros(len(sample.sequence), np.bool_)
    for start, stop in sample.runtime:
        is_runtime[start:stop] = True
    return is_runtime


def cosine(a: Opcodes, b: Opcodes, views: slice = slice(None)) -> float:
    """How alike two programs' tensors are, in feature version 2, on axes that favour no opcode."""
    codec = upgraded(replace(starter_codec(a.kind, 1), method="even"))
    x, y = (codec.encode(sample).values()[views].ravel() for sample in (a, b))
    return float(x @ y / np.linalg.norm(x) / np.linalg.norm(y))
