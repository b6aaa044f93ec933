"""The commands on disputed labels."""

COMMANDS: dict[str, dict[str, str]] = {
    "disputes": {
        "disputes": "Show your samples whose labels are in doubt or overruled, and why.",
        "decline-name": "Stop unlabelled samples from training under the admin's name for them.",
    }
}
