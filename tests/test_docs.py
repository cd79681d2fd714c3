"""Run each page's examples in order, with the commands in this process.

Python blocks and `console` blocks run as they are. Where a command's output is shown, it must be right, and a line
of ... stands for any lines. An `sh` block would install, take hours or need other hosts, so it runs only until its
arguments are parsed. The exception is the command that `torchrun` would start, which runs here, alone.
"""

import argparse
import re
import runpy
import shlex
import shutil
import sys
import tomllib
from contextlib import suppress
from pathlib import Path

import pytest
import typer

from ridgeless.cli import app

ROOT = Path(__file__).parent.parent
MANUAL = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]


class Parsed(Exception):
    pass


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def run_console(text, cli):
    for line, shown in re.findall(r"^\$ (.*)\n((?:[^$].*\n)*)", text, re.MULTILINE):
        program, *arguments = shlex.split(line, comments=True)
        assert program == "ridgeless"
        status, out, err = cli(*arguments)
        assert status == 0, err
        lines = ["(?:.*\n)*" if line == "..." else re.escape(line) + "\n" for line in shown.splitlines()]
        assert not lines or re.fullmatch("".join(lines), out), out


def parse_command(arguments):
    command = typer.main.get_command(app)
    while hasattr(command, "commands"):
        name, *arguments = arguments
        command = command.commands[name]
    command.make_context(command.name, arguments)


def parse_script(script, arguments):
    path = ROOT / script
    if "argparse" not in path.read_text():
        assert arguments == []
        return
    parse_args = argparse.ArgumentParser.parse_args

    def parse_and_stop(parser, _=None):
        parse_args(parser, arguments)
        raise Parsed

    with pytest.MonkeyPatch.context() as patch, suppress(Parsed):
        patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
        patch.setattr(sys, "argv", [script, *arguments])
        runpy.run_path(str(path), run_name="__main__")


def check_shell_line(line, cli):
    match shlex.split(line, comments=True):
        case ["ridgeless", *arguments]:
            parse_command(arguments)
        case ["torchrun", *words]:
            status, _, err = cli(*words[words.index("ridgeless") + 1 :])
            assert status == 0, err
        case ["python", script, *arguments]:
            parse_script(script, arguments)
        case ["make", *targets]:
            assert set(targets) <= set(re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE))
        case ["pip", "install", requirement]:
            extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
            assert requirement in [f".[{extra}]" for extra in extras]
        case _:
            pytest.fail(f"Nothing checks this line: {line}")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_examples_run(page, cli, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "examples", "examples")
    names = {"__name__": __name__}
    for language, text in blocks(page):
        if language == "python":
            exec(text, names)
            capsys.readouterr()
        elif language == "console":
            run_console(text, cli)
        else:
            assert language == "sh"
            for line in text.replace("\\\n", " ").splitlines():
                check_shell_line(line, cli)


@pytest.mark.parametrize(
    "line", ["ridgeless lab run noise --no-such-option", "python benchmarks/run.py --no-such-option", "make nothing"]
)
def test_a_wrong_shell_line_is_found(line, cli):
    with pytest.raises((Exception, SystemExit), match=r"No such option|^2$|nothing"):
        check_shell_line(line, cli)


def test_the_architecture_names_files_that_exist():
    architecture = (ROOT / "docs/contributing.md").read_text().partition("## Architecture")[2]
    paths = re.findall(r"`([\w/]+/(?:\w+\.py)?)`", architecture)
    assert paths
    assert [path for path in paths if not (ROOT / "src/ridgeless" / path).exists()] == []


def anchors(page):
    prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)
    return {
        re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")
        for title in re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    }


def broken_links(page):
    links = re.findall(r'(?:\]\(|src=")(?!https?:)([^)#"]*)#?([^)"]*)', page.read_text())
    targets = [(page.parent / path if path else page, anchor) for path, anchor in links]
    return [(path, anchor) for path, anchor in targets if not path.exists() or (anchor and anchor not in anchors(path))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text('# A `title`\n[a](#a-title) [b](page.md#other) [c](#gone) [d](none.md) <img src="none.png">')
    assert len(broken_links(page)) == 4
