"""The command for changed verdicts."""

COMMANDS = {"changes": {"changes": "Show your samples whose verdict changed since the last call."}}
