"""The options by which `owner upload` and `owner watch --upload` mark what they store."""

from typing import Annotated

import typer

from malkin_core.wire.states import Tlp

FamilyOption = Annotated[str | None, typer.Option(help="The family of all these samples.")]
FamilyFromDir = Annotated[
    bool, typer.Option("--family-from-dir", help="Each file's folder names its family.")
]
TlpOption = Annotated[
    Tlp | None,
    typer.Option(
        case_sensitive=False,
        help="red stays on this machine; amber, the default, trains; "
        "green may also appear in other owners' similarity results.",
    ),
]
