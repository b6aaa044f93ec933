"""Commands for notes: `owner ask`, and `owner notes` with its subcommands."""

from typing import Annotated, Any

import typer

from malkin_core.cli.terminal import (
    AsJson,
    example,
    fields_of,
    note,
    say,
    say_json,
    show,
    show_records,
)
from malkin_core.labels.names import name_key
from malkin_core.wire.notes import (
    MAX_NOTE_LENGTH,
    REFERENCE_PREFIX,
    NotedSample,
    NoteState,
    ReceivedNote,
    SentNote,
)
from malkin_core.wire.training import ModelSummary
from malkin_owner.analysis.searching import paths_of
from malkin_owner.client import Client
from malkin_owner.samples.changes import present_names

app = typer.Typer()
notes = typer.Typer(invoke_without_command=True)
app.add_typer(notes, name="notes")

NoteId = Annotated[str, typer.Argument(metavar="ID", help="A note's id, from `owner notes`.")]
Text = Annotated[
    str, typer.Argument(help=f"Up to {MAX_NOTE_LENGTH} characters. Say how to reach you.")
]


@app.command(
    epilog=example(
        'owner ask Emotet "We see a new loader. Compare notes? cert@acme.example"',
        'owner ask ref_tK3... "Yours is close to one from our incident: cert@acme.example"',
    )
)
def ask(
    about: Annotated[
        str,
        typer.Argument(metavar="FAMILY|REFERENCE", help="A name, or a ref_ from `owner similar`."),
    ],
    text: Text,
    as_json: AsJson = False,
) -> None:
    """Ask whoever holds a green neighbour, or samples of a family, to get in touch.

    They see your account, your name and the note, and the server's admin can read it too.
    You learn nothing of them unless they answer.
    """
    with Client() as client:
        if about.startswith(REFERENCE_PREFIX):
            sent = client.notes.ask(text, reference=about)
        else:
            is_known = _is_known_family(client, about)
            sent = client.notes.ask(text, family=about)
            if not is_known:
                note(f"No model names {about}. If it is misspelt: owner notes retract {sent.id}")
    show(sent, as_json, f"Left note {sent.id}. Any answers will be in `owner notes`.")


def _is_known_family(client: Client, name: str) -> bool:
    """Whether a model has this family, perhaps under another name."""
    models = client.connection.get("/models", list[ModelSummary])
    present = present_names(client.session, {(model.kind, name) for model in models})
    known = {name_key(family) for model in models for family in model.families}
    return not known.isdisjoint(map(name_key, [name, *present.values()]))


@notes.callback(epilog=example("owner notes", "owner notes --all --search emotet"))
def list_notes(
    context: typer.Context,
    everything: Annotated[
        bool,
        typer.Option(
            "--all", help="Also those that you have dealt with, and your unanswered ones."
        ),
    ] = False,
    search: Annotated[str, typer.Option(help="Only notes with this text, family or name.")] = "",
    as_json: AsJson = False,
) -> None:
    """Show the notes that wait for you, and the answers to those that you have left.

    Nobody is told that you have read a note. The server's admin can read them all.
    """
    if context.invoked_subcommand:
        return
    with Client() as client:
        received = client.notes.received(
            state=None if everything else NoteState.WAITING, search=search
        )
        sent = client.notes.sent(search=search)
        paths = paths_of(client.session, [sample.id for one in received for sample in one.samples])
        for one in received:
            own = _with_paths(one.samples, paths)
            if as_json:
                say_json({"direction": "received"} | fields_of(one) | {"samples": own})
            else:
                _say_received(one, own)
    shown = [left for left in sent if left.answers or everything]
    for left in shown:
        if as_json:
            say_json({"direction": "sent"} | fields_of(left))
        else:
            _say_sent(left)
    if as_json:
        return
    if any(one.state is NoteState.WAITING for one in received):
        note("Next: owner notes answer ID TEXT, which names you to the asker, or dismiss ID")
    elif not (received or shown):
        note("No such note waits for you." if search else "No note waits for you.")
    if unanswered := len(sent) - len(shown):
        note(f"Your notes without an answer: {unanswered}, which --all lists.")


def _with_paths(samples: list[NotedSample], paths: dict[str, list[str]]) -> list[dict[str, Any]]:
    return [fields_of(sample) | {"paths": paths[sample.id]} for sample in samples]


def _who(account: str, user: str | None) -> str:
    return account if user in (None, account) else f"{account} ({user})"


def _say_received(one: ReceivedNote, own: list[dict[str, Any]]) -> None:
    about = one.family or "a green sample of yours"
    asker = _who(one.asker, one.user)
    say(f"{one.id}  {one.asked_at}  {one.state}  from {asker}, about {about}")
    say(f"  > {one.text}")
    for sample in own:
        say(f"  {sample['id']}  {sample['tlp']}  {', '.join(sample['paths'])}".rstrip())
    if one.more_samples:
        say(f"  and more: owner notes samples {one.id}")
    if one.answer:
        say("  you answered")
        say(f"    > {one.answer}")
    say()


def _say_sent(left: SentNote) -> None:
    say(f"{left.id}  {left.asked_at}  left by {left.user}, about {left.family or 'a neighbour'}")
    say(f"  > {left.text}")
    for one in left.answers:
        say(f"  {'new ' if one.new else ''}answer from {_who(one.holder, one.user)}")
        say(f"    > {one.text}")
    say()


@notes.command(epilog=example("owner notes samples 5d1c0b7e9a3f2468"))
def samples(note_id: NoteId, as_json: AsJson = False) -> None:
    """List all of your samples that a note is about."""
    with Client() as client:
        found = client.notes.samples(note_id)
        own = _with_paths(found, paths_of(client.session, [sample.id for sample in found]))
    show_records(own, as_json, "You no longer share any of them.", "id", "family", "tlp", "paths")


@notes.command(epilog=example('owner notes answer 5d1c0b7e9a3f2468 "Write to soc@initech.example"'))
def answer(note_id: NoteId, text: Text, as_json: AsJson = False) -> None:
    """Answer a note, once. Its asker learns your account and name, and so that you hold this."""
    with Client() as client:
        answered = client.notes.answer(note_id, text)
    show(answered, as_json, f"Answered. {answered.asker} now knows who you are.")


@notes.command(epilog=example("owner notes dismiss 5d1c0b7e9a3f2468"))
def dismiss(note_id: NoteId, as_json: AsJson = False) -> None:
    """Put a note aside, for all of your account. Its asker is not told."""
    with Client() as client:
        client.notes.dismiss(note_id)
    show({"dismissed": note_id}, as_json, "Dismissed. The asker is not told.")


@notes.command(epilog=example("owner notes retract 5d1c0b7e9a3f2468"))
def retract(note_id: NoteId, as_json: AsJson = False) -> None:
    """Erase a note that you have left, with its answers."""
    with Client() as client:
        client.notes.retract(note_id)
    show({"retracted": note_id}, as_json, "Retracted. Holders may have read it already.")


@notes.command(epilog=example("owner notes mute 5d1c0b7e9a3f2468"))
def mute(note_id: NoteId, as_json: AsJson = False) -> None:
    """Hide all notes, now and later, of the account that left this one. It is not told."""
    with Client() as client:
        done = client.notes.mute(note_id)
    show(done, as_json, f"Muted {done.asker}, who is not told.")


@notes.command(epilog=example("owner notes muted"))
def muted(as_json: AsJson = False) -> None:
    """List the accounts that you have muted."""
    with Client() as client:
        show_records(client.notes.mutes(), as_json, "You have muted nobody.", "asker", "muted_at")


@notes.command(epilog=example("owner notes unmute acme"))
def unmute(
    asker: Annotated[str, typer.Argument(help="An account, from `owner notes muted`.")],
    as_json: AsJson = False,
) -> None:
    """Show a muted account's notes again."""
    with Client() as client:
        client.notes.unmute(asker)
    show({"unmuted": asker}, as_json, f"The notes of {asker} are shown again.")
