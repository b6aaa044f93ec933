"""The feature sets: all that malkin knows about each kind of sample, by feature version.

A released entry never changes, because stored tensors depend on it. To change a view, add an
entry with the next version. A codec names its version, so both go on serving.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from malkin_core.errors import InputError, NoCodeError, RuntimeOnlyError
from malkin_core.features.opcodes import (
    ASSOCIATION,
    OWN_ASSOCIATION,
    OWN_TRANSITIONS,
    TRANSITIONS,
    without_runtime,
)
from malkin_core.features.traits import TRAITS
from malkin_core.features.views import MISSING, Cells, View, ViewInput
from malkin_core.kinds import Kind
from malkin_core.sample import VIEW_SIDE, ByteImage, Opcodes, Sample
from malkin_core.spelling import m68k, mips, powerpc, riscv, sparc, superh
from malkin_core.spelling.arm import arm_mnemonics
from malkin_core.spelling.x86 import x86_mnemonics


@dataclass(frozen=True)
class FeatureSet:
    """One version of what is computed from one kind of sample.

    `sample_type` is what readers return, and gives the form that an owner's ledger keeps.
    `starter_vocabulary` serves until a codec is learned; it is empty for a kind without opcodes.
    `known_opcodes` lists further opcodes that a codec round may count.
    `junk_idioms` are runs of instructions that do nothing, with `|` between them, for the lab.
    """

    kind: Kind
    version: int
    views: tuple[View, ...]
    sample_type: type[Sample] = Opcodes
    default_side: int = 16
    starter_vocabulary: tuple[str, ...] = ()
    known_opcodes: Callable[[], Collection[str]] = tuple
    junk_idioms: str = "nop"

    @property
    def has_opcodes(self) -> bool:
        return bool(self.starter_vocabulary)

    @property
    def pair_views(self) -> list[int]:
        """Where the transitions and the association stand among the views, if both are there.

        Mutants and explanations work on these two.
        """
        for wanted in ((TRANSITIONS, ASSOCIATION), (OWN_TRANSITIONS, OWN_ASSOCIATION)):
            if {*wanted} <= {*self.views}:
                return [self.views.index(view) for view in wanted]
        return []

    @property
    def traits_view(self) -> int | None:
        """Where the traits stand among the views, if they do."""
        return self.views.index(TRAITS) if TRAITS in self.views else None

    def counted(self, sample: Opcodes) -> Opcodes:
        """The part of a sample whose opcodes these views count."""
        return without_runtime(sample) if OWN_TRANSITIONS in self.views else sample

    def candidates(self, also: Sequence[str] = ()) -> list[str]:
        """The only opcodes that a round counts, so that no stray word of an owner's can leave."""
        return sorted({*self.known_opcodes(), *self.starter_vocabulary, *also})

    def compute(self, sample: Sample, slots: Mapping[str, int]) -> list[Cells]:
        """Return the sample's views. Some may be `MISSING`; if all are, it is refused."""
        given, found, reasons = ViewInput(sample, slots), [], []
        for view in self.views:
            try:
                found.append(view.compute(given))
            except RuntimeOnlyError:
                raise  # Its imports are the runtime's too.
            except InputError as reason:
                found.append(MISSING)
                reasons.append(reason)
        if len(reasons) == len(self.views):
            raise reasons[0]
        return found


def _picture(given: ViewInput) -> Cells:
    assert isinstance(given.sample, ByteImage)
    if not given.sample.pixels.any():
        raise NoCodeError("nothing to judge: every byte is zero")
    # A white picture has norm 1. Scaling each to that would discard its brightness.
    every = np.arange(VIEW_SIDE)
    return Cells(every, every, given.sample.pixels / (255 * VIEW_SIDE))


def _vocabulary(name: str) -> tuple[str, ...]:
    return tuple((Path(__file__).parent / "vocabularies" / name).read_text("ascii").split())


def opcode_kind(
    kind: Kind,
    starter_vocabulary: tuple[str, ...],
    known_opcodes: Callable[[], Collection[str]] = tuple,
    junk_idioms: str = "nop",
) -> list[FeatureSet]:
    """Both versions of a kind of code. The second leaves out the runtime, and adds traits."""
    first = FeatureSet(
        kind,
        version=1,
        views=(TRANSITIONS, ASSOCIATION),
        starter_vocabulary=starter_vocabulary,
        known_opcodes=known_opcodes,
        junk_idioms=junk_idioms,
    )
    return [first, replace(first, version=2, views=(OWN_TRANSITIONS, OWN_ASSOCIATION, TRAITS))]


FEATURE_SETS = [
    *opcode_kind(
        Kind.X86,
        _vocabulary("x86.txt"),
        known_opcodes=x86_mnemonics,
        junk_idioms="nop|mov|lea|xchg xchg|push pop|inc dec|add sub|xor xor|not not|rol ror"
        "|cmp|test",
    ),
    *opcode_kind(
        Kind.ARM,
        _vocabulary("arm.txt"),
        known_opcodes=arm_mnemonics,
        junk_idioms="nop|mov|add sub|eor eor|str ldr|cmp",
    ),
    *opcode_kind(
        Kind.DALVIK,
        _vocabulary("dalvik.txt"),
        junk_idioms="nop|move|goto|const add-int|neg-int neg-int",
    ),
    *opcode_kind(Kind.DOTNET, _vocabulary("dotnet.txt"), junk_idioms="nop|dup pop|ldnull pop|br.s"),
    *opcode_kind(
        Kind.MIPS,
        _vocabulary("mips.txt"),
        known_opcodes=mips.SPELLING.mnemonics,
        junk_idioms="nop|move|addiu addiu|xor xor|sw lw",
    ),
    *opcode_kind(
        Kind.POWERPC,
        _vocabulary("powerpc.txt"),
        known_opcodes=powerpc.SPELLING.mnemonics,
        junk_idioms="nop|mr|addi addi|xor xor|stw lwz",
    ),
    *opcode_kind(
        Kind.SPARC,
        _vocabulary("sparc.txt"),
        known_opcodes=sparc.SPELLING.mnemonics,
        junk_idioms="nop|mov|add sub|xor xor|st ld",
    ),
    *opcode_kind(
        Kind.M68K,
        _vocabulary("m68k.txt"),
        known_opcodes=m68k.SPELLING.mnemonics,
        junk_idioms="nop|move|addq subq|eor eor|exg exg",
    ),
    *opcode_kind(
        Kind.SUPERH,
        _vocabulary("superh.txt"),
        known_opcodes=superh.SPELLING.mnemonics,
        junk_idioms="nop|mov|add add|xor xor|not not",
    ),
    *opcode_kind(
        Kind.RISCV,
        _vocabulary("riscv.txt"),
        known_opcodes=riscv.SPELLING.mnemonics,
        junk_idioms="nop|mv|add sub|xor xor|sw lw",
    ),
    FeatureSet(Kind.BYTES, version=1, views=(View(_picture),), sample_type=ByteImage),
]


def feature_set(kind: Kind, version: int | None = None) -> FeatureSet:
    """Return this version of the kind's features, by default the newest."""
    known = {entry.version: entry for entry in FEATURE_SETS if entry.kind == kind}
    if version is not None and version not in known:
        raise InputError(
            f"the codec needs feature version {version}, and this malkin has "
            f"version {max(known)}: upgrade malkin"
        )
    return known[version or max(known)]
