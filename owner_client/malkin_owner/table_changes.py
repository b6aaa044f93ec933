"""More commands."""

COMMANDS: dict[str, dict[str, str]] = {}
