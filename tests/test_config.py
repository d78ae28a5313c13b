import pickle
import re
import traceback
from pathlib import Path

import pytest
import yaml

from reach_fabric.adapters.config_file import load_config
from reach_fabric.protocols.config import Config
from reach_fabric.protocols.errors import ConfigError
from reach_fabric.protocols.limits import Limits

SAMPLE = """\
channels:
  mail:
    type: smtp
    password: hunter2
people:
  editor:
    addresses: {mail: ed@example.com, console: Jörg}
    timezone: Asia/Shanghai
    tags: [staff]
limits:
  payload: 1MiB
  lease: 2.5
rates:
  llm: {amount: 100, per: 1}
durability: relaxed
"""


@pytest.fixture(params=["libyaml", "pure Python"])
def load(request, tmp_path, monkeypatch):
    """Loads text or bytes as ./reach.yaml, with each of PyYAML's parsers."""
    monkeypatch.chdir(tmp_path)
    if request.param == "pure Python":
        monkeypatch.delattr(yaml, "CBaseLoader", raising=False)

    def write_and_load(content):
        Path("reach.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(None)

    return write_and_load


def with_password(typed):
    return SAMPLE.replace("hunter2", typed)


def test_every_section_is_read(load):
    config = load(SAMPLE)
    editor = config.people["editor"]
    assert (config.channels["mail"].type, config.channels["mail"].settings) == (
        "smtp",
        {"password": "hunter2"},
    )
    assert list(editor.addresses.items()) == [("mail", "ed@example.com"), ("console", "Jörg")]
    assert (editor.timezone, editor.tags) == ("Asia/Shanghai", ("staff",))
    assert (config.limits.payload, config.limits.lease) == (2**20, 2.5)
    assert (config.rates["llm"].amount, config.durability) == (100, "relaxed")


def test_a_config_pickles_and_its_repr_shows_no_settings(load):
    config = load(SAMPLE)
    assert pickle.loads(pickle.dumps(config)) == config
    assert "hunter2" not in repr(config)


def test_only_a_named_file_has_to_exist(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert load_config(None) == load_config({})
    with pytest.raises(ConfigError, match=r"reach\.yaml: cannot be read: No such file"):
        load_config(Path("reach.yaml"))


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE.encode("utf-8-sig"),
        SAMPLE.encode("utf-16"),
        SAMPLE.replace("\n", "\r\n"),
        f"---\n{SAMPLE}---\n",
        SAMPLE.replace("[staff]", "staff"),
        SAMPLE.replace("relaxed", "Relaxed"),
        SAMPLE.replace("2.5", '"2.5"'),
    ],
    ids=["BOM", "UTF-16", "CRLF", "markers", "one tag", "capital", "quoted number"],
)
def test_other_ways_to_save_or_type_it_give_the_same_config(load, content):
    assert load(content) == load(SAMPLE)


@pytest.mark.parametrize("content", ["", "# later\n", "---\n", "channels:\npeople:\nlimits:\nrates: ~\n"])
def test_an_empty_file_or_section_means_the_defaults(load, content):
    assert load(content).model_dump() == load_config({}).model_dump()


@pytest.mark.parametrize("typed", ["+4915112345678", "007", "12:30", "no", "1e3", "1.10", "2024-01-02"])
def test_unquoted_text_stays_as_typed(load, typed):
    config = load(
        with_password(typed).replace("editor", typed).replace("Jörg", typed).replace("staff", typed)
    )
    assert config.channels["mail"].settings["password"] == typed
    assert (config.people[typed].addresses["console"], config.people[typed].tags) == (typed, (typed,))


def test_a_template_is_not_silently_cut_at_a_number_sign(load):
    assert load("templates:\n  a: Shipped  # a comment\n").templates["a"].text == "Shipped"
    with pytest.raises(ConfigError, match=r"line 2: templates\.a: YAML drops"):
        load("templates:\n  a: Örder #{{ id }} has shipped\n")
    with pytest.raises(ConfigError, match=r"people\.ed\.addresses\.chat: YAML drops"):
        load("people:\n  ed:\n    addresses:\n      chat: #general\n")


def test_anchors_share_settings_and_own_keys_win(load):
    config = load("channels:\n  a: &base {type: smtp, port: 25}\n  b: {port: 587, <<: *base}\n")
    assert (config.channels["b"].type, config.channels["b"].settings) == ("smtp", {"port": "587"})


def test_a_variable_is_only_ever_text(load, monkeypatch):
    monkeypatch.setenv("MAIL_SECRET", value := 'x"\n    type: other # ${HOME} \\1')
    channel = load(with_password("${MAIL_SECRET}/$${KEPT}/$$5")).channels["mail"]
    assert (channel.type, channel.settings) == ("smtp", {"password": value + "/${KEPT}/$$5"})


def test_a_mapping_reads_variables_too_and_is_left_as_it_was(monkeypatch):
    monkeypatch.setenv("LEASE", "3")
    given = {"limits": {"lease": "${LEASE}"}}
    assert load_config(given).limits.lease == 3
    assert given == {"limits": {"lease": "${LEASE}"}}


FAULTS = {
    "channels.mail.password: the environment variable MAIL_SECRT is not set. Did you mean 'MAIL_SECRET'?": (
        with_password("${MAIL_SECRT}")
    ),
    "Write `$${` for a literal": with_password("a${hunter2"),
    "line 5: channels.mail.password: is given twice, first on line 4": with_password("a\n    password: b"),
    "chanels: no such field. Did you mean 'channels'?": SAMPLE.replace("channels", "chanels"),
    "people.editor.adresses: no such field. Did you mean 'addresses'?": SAMPLE.replace("addr", "adr"),
    "limits.leas: no such field. Did you mean 'lease'?": SAMPLE.replace("lease", "leas"),
    "limits.lease: Input should be greater than or equal to 0.5": SAMPLE.replace("2.5", "0"),
    "Did you mean 'Asia/Shanghai'?": SAMPLE.replace("Shanghai", "Shangai"),
    "'../x' is not an IANA time zone": SAMPLE.replace("Asia/Shanghai", "../x"),
    "channels.mail: a channel needs a `type`": SAMPLE.replace("type", "kind"),
    "a person's id has no '/'": "people: {a/b: {}}",
    "region: 'Germany' is not a country's two-letter code": "region: Germany",
    "Indent with spaces, not tabs": SAMPLE.replace("    password", "\tpassword"),
    "Remove the Markdown code fence": f"```yaml\n{SAMPLE}```\n",
    "no-break": SAMPLE.replace("type: ", "type:\xa0"),
    "full-width colon": SAMPLE.replace("type: ", "type\uff1a"),
    "curly quotes": with_password("\u201chunter2\u201d"),
    'write "${NAME}" in quotes': "channels: {mail: {type: smtp, password: ${MAIL_SECRET}}}",
    "Put a space after each colon": "channels: {mail: {type: smtp, password:hunter2}}",
    "quote any comma": "channels: {mail: {type: smtp, password: a,hunter2}}",
    "`*` names no anchor": with_password("*hunter2"),
    "`&` starts an anchor": with_password("&hunter2"),
    "`!` starts a YAML tag": with_password("!hunter2"),
    "line 4, column": with_password("!hunter2!x y"),
    "is not valid YAML": with_password('"hunter2'),
    "second document": f"{SAMPLE}---\n{SAMPLE}",
    "must hold sections": "hunter2",
    "Save it as UTF-8": SAMPLE.encode("latin-1"),
    "nested more than": "a: " + "[" * 100 + "]" * 100,
    "ends above it": "a: &loop [*loop]",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_fault_names_the_file_and_the_cause_but_no_secret(load, monkeypatch, cause):
    monkeypatch.setenv("MAIL_SECRET", "hunter2")
    with pytest.raises(ConfigError, match=rf"^reach\.yaml.*{re.escape(cause)}") as caught:
        load(FAULTS[cause])
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))


def test_aliases_cannot_expand_without_bound(tmp_path):
    levels = [f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 10)}]" for n in range(20)]
    (path := tmp_path / "reach.yaml").write_text("\n".join(["a0: &a0 x", *levels]))
    with pytest.raises(ConfigError, match="expands to more than"):
        load_config(path)


def test_a_mapping_that_holds_itself_is_refused():
    given = {}
    given["people"] = given
    with pytest.raises(ConfigError, match="nested more than"):
        load_config(given)


def test_the_manual_lists_every_limit():
    manual = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text(encoding="utf-8")
    assert [name for name in Limits.model_fields if f"| `{name}` |" not in manual] == []


def test_the_manual_lists_every_section():
    manual = (Path(__file__).parents[1] / "docs" / "configuration.md").read_text("utf-8")
    index = manual.partition("| Section |")[2].partition("\n\n")[0]
    assert set(re.findall(r"^\| `(\w+)` \|", index, re.MULTILINE)) == set(Config.model_fields)
