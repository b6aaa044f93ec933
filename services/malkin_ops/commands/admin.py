"""`malkin admin`: the commands that control a running server."""

import typer

from malkin_core.cli import terminal
from malkin_core.cli.lazy import lazy_commands
from malkin_ops.commands import admin_owners, admin_training
from malkin_ops.commands.options import HomeOption, server_home

_GROUPS = {
    "admin_background": {"background": "Add clean programs, which get no family's name."},
    "admin_codecs": {"codec": "Choose how samples are compressed."},
    "admin_families": {"family": "Name, alias and merge families."},
    "admin_rulings": {
        "conflicts": "Show and settle near-copies whose labels differ.",
        "set-aside": "Show the samples whose labels the others contradict.",
        "rulings": "List and undo your rulings on labels.",
        "quarantine": "Show the labels that wait because they would harm the model.",
    },
}

app = terminal.new_app(
    "Control the server that runs from MALKIN_HOME.",
    "malkin admin invite acme",
    "malkin admin retrain --wait",
    name="admin",
    cls=lazy_commands("malkin_ops.commands", _GROUPS),
)
app.add_typer(admin_owners.app)
app.add_typer(admin_training.app)


@app.callback()
def choose_server(context: typer.Context, home: HomeOption = None) -> None:
    context.obj = server_home(home)
