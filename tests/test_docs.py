"""The manual's `sh` and `python` examples run, and its links lead somewhere."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import typer

import malkin_ops.__main__
import malkin_owner.__main__
from malkin_ops.local_server import isolated_environment
from tests.support.routes import operations

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
RUNNERS = {"sh": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@pytest.mark.parametrize("page", ["owners.md", "api.md", "analysis.md", "teams.md", "pipelines.md"])
def test_the_examples_run(sqlite_consortium, tmp_path, page):
    consortium, text = sqlite_consortium, (ROOT / "docs" / page).read_text()
    corpus = consortium.listings([0, 2])
    consortium.join("partner").upload(corpus, family_from_dir=True, tlp="green")
    consortium.retrain()
    shutil.copytree(consortium.folder / "listings", tmp_path / "corpus")
    (tmp_path / "labels.csv").write_text(f"Id,Class\n{corpus[0].stem},1\n")
    for name, path in zip(
        ("sample", "suspect"), consortium.listings([0], range(50, 52)), strict=True
    ):
        shutil.copy(path, tmp_path / f"{name}.asm")
    if page != "owners.md":  # That one begins by joining.
        consortium.join("reader").upload(corpus, family_from_dir=True)
    environment = isolated_environment(
        MALKIN_HOME=consortium.home.path,
        MALKIN_OWNER_HOME=tmp_path / "reader",
        INVITATION=consortium.invite("reader"),
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        no_proxy="127.0.0.1",
    )

    examples = re.findall(r"^```(sh|python)\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert examples
    for language, code in examples:
        finished = subprocess.run(
            [*RUNNERS[language], code],
            cwd=tmp_path,
            env=environment,
            capture_output=True,
            input=b"",
        )
        assert finished.returncode == 0, f"{code}\n{finished.stderr.decode()}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


@pytest.mark.parametrize("app", [malkin_owner.__main__.app, malkin_ops.__main__.app])
def test_every_help_has_an_example(app):
    commands = [typer.main.get_command(app)]
    for command in commands:
        commands.extend(getattr(command, "commands", {}).values())
    assert len(commands) > 10
    assert [c.name for c in commands if not c.help or "Example:" not in (c.epilog or "")] == []


@pytest.mark.parametrize("app", [malkin_owner.__main__.app, malkin_ops.__main__.app])
def test_no_command_is_missing_from_the_table_of_lazy_commands(app):
    def callbacks(group):
        for command in getattr(group, "commands", {}).values():
            yield from [inspect.unwrap(command.callback)] if command.callback else []
            yield from callbacks(command)

    reached = set(callbacks(typer.main.get_command(app)))
    modules = {sys.modules[callback.__module__] for callback in reached}
    defined = {one.callback for module in modules for one in module.app.registered_commands}
    assert defined - reached == set()


def test_the_api_page_lists_each_route_once(sqlite_consortium):
    page = (ROOT / "docs" / "api.md").read_text().partition("## Routes")[2]
    listed = re.findall(r"`(GET|POST|PUT|PATCH|DELETE) (/\S*?)`", page)
    served = [(method, path) for method, path, _ in operations(sqlite_consortium.http())]
    assert sorted(listed) == sorted(served)
