"""Each `reach ...` in the manual is parsed by the real command, which does not run."""

import re
import shlex
from itertools import takewhile

import pytest
import typer

from reach_fabric.cli.main import cli
from tests.docs.pages import PAGES, ROOT, blocks, inline

REACH = typer.main.get_command(cli)


def words_of(line):
    """What follows `reach`, without the brackets of a synopsis, a comment or the shell's next step."""
    words = shlex.split(re.sub(r"\[([-A-Z][^\]\"]*)\]", r"\1", line), comments=True)
    return list(takewhile(lambda word: word not in {"&&", "|", ">", "&"}, words[words.index("reach") + 1 :]))


def command_of(words):
    command = REACH
    while words and words[0] in getattr(command, "commands", ()):
        command, words = command.commands[words[0]], words[1:]
    return command, words


def parse(line):
    command, words = command_of(words_of(line))
    if hasattr(command, "commands") and words and not words[0].startswith("-"):
        raise LookupError(f"no command {words[0]!r}")
    command.make_context("reach", words)


def whole_lines():
    for block in blocks("sh", ""):
        for line in block.source.splitlines():
            if re.match(r"(\$ )?(\w+=\S+ )*reach ", line):
                yield line
            elif remote := re.match(r"ray exec \S+ (.reach .*)", line):
                yield shlex.split(remote[1])[0]


def mentions():
    spans = {token.content for page in PAGES for token in inline(page, "code_inline")}
    return sorted(span for span in spans if span.startswith("reach "))


def test_every_command_line_parses(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines, refused = list(whole_lines()), []
    for name in ("urls.txt", "people.csv", ".env"):
        (tmp_path / name).touch()
    for line in lines:
        try:
            parse(line)
        except Exception as error:
            refused.append(f"{line}: {error}")
    assert len(lines) > 25 and refused == []


@pytest.mark.parametrize("line", ["reach sned x", "reach tokens mint", "reach top --fast", "reach tail"])
def test_a_wrong_line_does_not_parse(line):
    with pytest.raises(Exception, match=r"(?i)no command|no such option|missing"):
        parse(line)


def test_every_command_and_option_that_the_prose_names_exists():
    unknown = []
    for mention in mentions():
        command, words = command_of(words_of(mention))
        known = {name for parameter in command.params for name in parameter.opts} | {"--help"}
        named = words[:1] if hasattr(command, "commands") else []
        if {*named, *(word for word in words if word.startswith("--"))} - known:
            unknown.append(mention)
    assert unknown == []


def test_the_page_of_the_command_lists_every_command():
    spans = [token.content for token in inline(ROOT / "docs/command.md", "code_inline")]
    assert set(REACH.commands) - {span.removeprefix("reach ").split()[0] for span in spans} == set()
