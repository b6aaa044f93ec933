"""More commands."""

COMMANDS: dict[str, dict[str, str]] = {
    "pipelines": {
        "watch": "Judge each file that arrives in a folder, and tell when a verdict changes.",
        "karton": "Run a Karton service that tags samples in MWDB with their family.",
    },
}
