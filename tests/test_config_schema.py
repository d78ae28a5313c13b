import re
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from reach_fabric.adapters.config_schema import config_schema
from reach_fabric.protocols.config import Config

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def validator():
    Draft202012Validator.check_schema(schema := config_schema())
    return Draft202012Validator(schema)


def documented_configs():
    for page in [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]:
        for block in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S):
            if set(yaml.safe_load(block)) & set(Config.model_fields):
                yield page.name, block


def test_every_config_in_the_docs_fits(validator):
    configs = list(documented_configs())
    problems = [
        (page, error.json_path, error.message[:100])
        for page, block in configs
        for error in validator.iter_errors(yaml.safe_load(block))
    ]
    assert len(configs) > 20 and problems == []


@pytest.mark.parametrize(
    "text",
    [
        "",
        "limits:\npeople:\n",
        "policy: {storms: off, quiet_hours: off}",
        "limits: {payload: 4MiB, hops: '${HOPS}'}",
        "people: {007: {addresses: {sms: +4915112345678}, tags: staff}}",
        "channels: {pager: {type: my_own, anything: 1}}",
    ],
)
def test_what_people_type_fits(validator, text):
    assert [error.message for error in validator.iter_errors(yaml.safe_load(text))] == []


@pytest.mark.parametrize(
    ("text", "where"),
    [
        ("chanels: {}", "$"),
        ("limits: {hops: many}", "$.limits.hops"),
        ("channels: {mail: {host: x}}", "$.channels.mail"),
        ("channels: {hook: {type: webhook, url: 'https://example.com', secert: x}}", "$.channels.hook"),
        ("people: {ann: {tagz: [a]}}", "$.people.ann"),
    ],
)
def test_a_mistake_is_marked_where_it_is(validator, text, where):
    assert {error.json_path for error in validator.iter_errors(yaml.safe_load(text))} == {where}
