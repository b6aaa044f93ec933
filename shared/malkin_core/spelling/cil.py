"""The instructions of .NET's Common Intermediate Language (ECMA-335, partition III)."""

from typing import NamedTuple

TWO_BYTES = 0xFE  # The first byte of every two-byte opcode.


class Instruction(NamedTuple):
    """`operand` is a size in bytes. A `switch` is followed by its targets too."""

    name: str
    operand: int
    names_member: bool


# Each run of consecutive opcodes, by its first. After a colon stands the operand's size, or `m`
# for the four-byte token of a method or a field.
_RUNS = {
    0x00: """
        nop break ldarg.0 ldarg.1 ldarg.2 ldarg.3 ldloc.0 ldloc.1 ldloc.2 ldloc.3 stloc.0 stloc.1
        stloc.2 stloc.3 ldarg.s:1 ldarga.s:1 starg.s:1 ldloc.s:1 ldloca.s:1 stloc.s:1 ldnull
        ldc.i4.m1 ldc.i4.0 ldc.i4.1 ldc.i4.2 ldc.i4.3 ldc.i4.4 ldc.i4.5 ldc.i4.6 ldc.i4.7 ldc.i4.8
        ldc.i4.s:1 ldc.i4:4 ldc.i8:8 ldc.r4:4 ldc.r8:8""",
    0x25: """
        dup pop jmp:m call:m calli:4 ret br.s:1 brfalse.s:1 brtrue.s:1 beq.s:1 bge.s:1 bgt.s:1
        ble.s:1 blt.s:1 bne.un.s:1 bge.un.s:1 bgt.un.s:1 ble.un.s:1 blt.un.s:1 br:4 brfalse:4
        brtrue:4 beq:4 bge:4 bgt:4 ble:4 blt:4 bne.un:4 bge.un:4 bgt.un:4 ble.un:4 blt.un:4 switch:4
        ldind.i1 ldind.u1 ldind.i2 ldind.u2 ldind.i4 ldind.u4 ldind.i8 ldind.i ldind.r4 ldind.r8
        ldind.ref stind.ref stind.i1 stind.i2 stind.i4 stind.i8 stind.r4 stind.r8 add sub mul div
        div.un rem rem.un and or xor shl shr shr.un neg not conv.i1 conv.i2 conv.i4 conv.i8 conv.r4
        conv.r8 conv.u4 conv.u8 callvirt:m cpobj:4 ldobj:4 ldstr:4 newobj:m castclass:4 isinst:4
        conv.r.un""",
    0x79: """
        unbox:4 throw ldfld:m ldflda:m stfld:m ldsfld:m ldsflda:m stsfld:m stobj:4 conv.ovf.i1.un
        conv.ovf.i2.un conv.ovf.i4.un conv.ovf.i8.un conv.ovf.u1.un conv.ovf.u2.un conv.ovf.u4.un
        conv.ovf.u8.un conv.ovf.i.un conv.ovf.u.un box:4 newarr:4 ldlen ldelema:4 ldelem.i1
        ldelem.u1 ldelem.i2 ldelem.u2 ldelem.i4 ldelem.u4 ldelem.i8 ldelem.i ldelem.r4 ldelem.r8
        ldelem.ref stelem.i stelem.i1 stelem.i2 stelem.i4 stelem.i8 stelem.r4 stelem.r8 stelem.ref
        ldelem:4 stelem:4 unbox.any:4""",
    0xB3: """
        conv.ovf.i1 conv.ovf.u1 conv.ovf.i2 conv.ovf.u2 conv.ovf.i4 conv.ovf.u4 conv.ovf.i8
        conv.ovf.u8""",
    0xC2: "refanyval:4 ckfinite",
    0xC6: "mkrefany:4",
    0xD0: """
        ldtoken:m conv.u2 conv.u1 conv.i conv.ovf.i conv.ovf.u add.ovf add.ovf.un mul.ovf mul.ovf.un
        sub.ovf sub.ovf.un endfinally leave:4 leave.s:1 stind.i conv.u""",
    0xFE00: "arglist ceq cgt cgt.un clt clt.un ldftn:m ldvirtftn:m",
    0xFE09: "ldarg:2 ldarga:2 starg:2 ldloc:2 ldloca:2 stloc:2 localloc",
    0xFE11: """
        endfilter unaligned.:1 volatile. tail. initobj:4 constrained.:4 cpblk initblk no.:1
        rethrow""",
    0xFE1C: "sizeof:4 refanytype readonly.",
}


def _instruction(entry: str) -> Instruction:
    name, _, operand = entry.partition(":")
    return Instruction(name, 4 if operand == "m" else int(operand or 0), operand == "m")


INSTRUCTIONS = {
    opcode: _instruction(entry)
    for first, run in _RUNS.items()
    for opcode, entry in enumerate(run.split(), first)
}
CIL_MNEMONICS = tuple(instruction.name for instruction in INSTRUCTIONS.values())
