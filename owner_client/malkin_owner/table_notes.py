"""The commands for notes."""

COMMANDS: dict[str, dict[str, str]] = {
    "notes": {
        "ask": "Ask whoever holds a neighbour, or a family, to get in touch.",
        "notes": "Read and answer notes, and see the answers to yours.",
    }
}
