"""The `owner` command."""

import atexit
import gc
import os
import sys

from malkin_core.cli import terminal
from malkin_core.cli.lazy import lazy_commands

COMMANDS = {
    "verdicts": {
        "classify": "Print each sample's verdict.",
        "upload": "Store samples as tensors, and print their verdicts.",
        "encode": "Write the exact tensor that an upload would send.",
    },
    "samples": {
        "list": "Show your samples: those on the server, and the red ones here.",
        "quarantine": "Show your labels that do not train, and why.",
        "relabel": "Change the family or the TLP of stored samples.",
        "withdraw": "Erase samples from the server and from every model.",
        "sync": "Update your samples after a new codec or a restored backup.",
    },
    "changes": {"changes": "Show your samples whose verdict changed since the last call."},
    "disputes": {
        "disputes": "Show your samples whose labels are in doubt or overruled, and why.",
        "decline-name": "Stop unlabelled samples from training under the admin's name for them.",
    },
    "analysis": {
        "similar": "Show the nearest stored samples.",
        "clusters": "Show which of your unknown samples belong together.",
        "name-cluster": "Label every sample of a cluster.",
        "export": "Write your samples' hashes, labels and current verdicts.",
    },
    "notes": {
        "ask": "Ask whoever holds a neighbour, or a family, to get in touch.",
        "notes": "Read and answer notes, and see the answers to yours.",
    },
    "pipelines": {
        "watch": "Judge each file that arrives in a folder, and tell when a verdict changes.",
        "karton": "Run a Karton service that tags samples in MWDB with their family.",
    },
    "models": {
        "model": "Show, pull, export or import the portable model.",
        "portable": "Choose whether the portable model learns from your amber samples.",
        "local": "Choose whether verdicts are made here by default.",
    },
    "offline": {"extract": "Print a file's canonical mnemonics, one a line."},
    "rounds": {"contribute": "Help to learn a codec."},
    "agreeing": {"agree": "Show what leaves, and accept codecs that send more."},
    "account": {
        "join": "Join a server.",
        "token": "Print your token, for curl or the console.",
        "tokens": "List tokens and console sessions.",
        "end-token": "End one token, such as a lost machine's.",
        "noise": "Show or set the noise in every tensor that you send.",
        "key": "Print or import the key that all your machines share.",
        "doctor": "Say why this client cannot work, and what to do about it.",
    },
    "team": {
        "invite": "Invite a colleague or another machine into your account.",
        "invitations": "List the open invitations into your account.",
        "cancel-invitation": "End one unused invitation.",
        "users": "List your account's users.",
        "change-user": "Change a user's scope or expiry.",
        "remove-user": "Remove a user, with its tokens and invitations.",
        "new-token": "Make a token for a pipeline.",
    },
}

app = terminal.new_app(
    "Classify malware with a consortium. Your files stay here: only small tensors are sent.",
    "owner join INVITATION",
    "owner upload samples/ --family-from-dir",
    "owner classify suspect.asm",
    completion=True,
    cls=lazy_commands("malkin_owner.commands", COMMANDS),
)


@app.callback()
def options(version: terminal.Version = False) -> None:
    pass


def main() -> None:
    # The matrices are tiny, and starting BLAS threads costs more than they save.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Where click is installed, httpx would load it and rich for a command line of its own.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    # Most objects come from imports and live to the end, so looking for garbage seldom pays.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    terminal.run(app)


if __name__ == "__main__":
    main()
