from datetime import date
from decimal import Decimal
from urllib.parse import unquote

import pytest
from pydantic import BaseModel

from reach_fabric import ConfigError, Message, Rejected
from reach_fabric.fabric.content.templates import check_templates, filled_in
from reach_fabric.fabric.content.variants import variant_for
from reach_fabric.protocols.config import Config
from tests.content.reading import Page, awkward_texts, squeezed


def templates_of(template):
    return Config.parse({"templates": {"note": template}}, "reach.yaml").templates


def fill(template, **params):
    return filled_in(Message(template="note", params=params), templates_of(template))


def test_loops_filters_models_and_dates_work_as_an_author_expects():
    class Order(BaseModel):
        items: list[dict]
        due: date

    order = Order(
        items=[{"name": "tea", "price": Decimal("2.5")}, {"name": "jam", "price": 3}], due=date(2030, 1, 2)
    )
    source = """\
Due {{ order.due.strftime("%d.%m.") }}{% if late is defined %}, late{% endif %}
  {% for item in order.items %}
{{ loop.index }}. {{ item.name | title }}: ${{ "%.2f" | format(item.price) }}
  {% endfor %}
{{ order.items | map(attribute="name") | join(", ") }}{{ " and more" if more | default(false) }}
"""
    assert fill(source, order=order).text == "Due 02.01.\n1. Tea: $2.50\n2. Jam: $3.00\ntea, jam"


@pytest.mark.parametrize(
    "template",
    [
        {"markdown": markdown}
        for markdown in (
            "{{ x }}",
            "a **b {{ x }} c** d",
            "# a {{ x }}",
            "- a {{ x }}\n- b",
            "> a\n> {{ x }}",
            "a `b{{ x }}` c",
            "```\na{{ x }}\n```\n\nb",
            "[a {{ x }}](https://example.com/own)",
            "{{ x }}[a](https://example.com/own){{ x }}",
            "| a | b |\n|-|-|\n| {{ x }} | `c{{ x }}` |",
        )
    ]
    + [
        {"html": html}
        for html in ("<b>{{ x }}</b>", "<p title={{ x }}>a</p>", "<img alt='{{ x }}'><!-- {{ x }} -->")
    ],
    ids=lambda template: str(*template.values()),
)
def test_a_parameter_stays_text_wherever_it_stands(template):
    templates = templates_of(template)

    def pages(value):
        message = filled_in(Message(template="note", params={"x": value}), templates)
        return [Page(message.html)] if message.html else [Page.of_markdown(message.markdown)]

    [usual] = pages("VALUE")
    for value in awkward_texts(150):
        [page] = pages(value)
        assert (set(page.tags), page.links) == (set(usual.tags), usual.links), value
        assert squeezed(page.text) == squeezed(usual.text.replace("VALUE", value)), value


def test_a_parameter_in_a_link_is_one_encoded_part_of_it():
    templates = templates_of({"markdown": "[a](https://example.com/o/{{ x }}/view?q={{ x | urlencode }})"})
    for value in set(awkward_texts(150)) - {".", ".."}:
        message = filled_in(Message(template="note", params={"x": value}), templates)
        [link] = Page.of_markdown(message.markdown).links
        assert list(map(unquote, link.split("/"))) == [
            "https:",
            "",
            "example.com",
            "o",
            value,
            f"view?q={value}",
        ]


@pytest.mark.parametrize(
    ("url", "value", "link"),
    [
        ("{{ x }}", "https://example.com/a?b=1&c=2", "https://example.com/a?b=1&c=2"),
        ("{{ x }}/orders", "https://example.com", "https://example.com/orders"),
        ("https://{{ x }}.example.com/", "shop", "https://shop.example.com/"),
        ("https://{{ x }}/a", "example.com:8443", "https://example.com:8443/a"),
        ("mailto:{{ x }}", "a@example.com?bcc=b", "mailto:a@example.com%3Fbcc%3Db"),
        ("{{ x }}", "javascript:alert(1)", None),
        ("https://example.com{{ x }}", ".example.net", None),
        ("https://{{ x }}.example.com/", "example.net/", None),
        ("https://example.com/a/{{ x }}/b", "..", None),
    ],
)
def test_a_parameter_cannot_turn_a_link_elsewhere(url, value, link):
    template = {"html": f'<a href="{url}">a</a>'}
    if link:
        assert Page(fill(template, x=value).html).links == [link]
    else:
        with pytest.raises(Rejected, match="link"):
            fill(template, x=value)


def test_a_parameter_adds_no_line_to_a_title_and_no_rule_to_a_style():
    assert fill({"title": "Hi {{ x }}", "text": "a"}, x="a\r\nBcc: b").title == "Hi a Bcc: b"
    for html in ('<p style="color: {{ x }}">a</p>', "<style>p { color: {{ x }} }</style>"):
        assert "color: #f00" in fill({"html": html}, x="#f00").html
        with pytest.raises(Rejected, match="in a style"):
            fill({"html": html}, x="red; background: url(//example.net)")


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{{ name }}", "the parameter 'name' is missing"),
        ("{% if name %}a{% endif %}", "'name' is missing"),
        ("{% for a in names %}{% endfor %}", "'names' is missing"),
        ("{{ [name] }}", "'name' is missing"),
        ("{{ name | upper }}", "'name' is missing"),
        ("{{ name | urlencode }}", "'name' is missing"),
        ("{{ order.total }}", "has no 'total'"),
        ("{{ order.items }}", "prints a method"),
        ("{{ nothing }}", "None"),
        ("{{ order.id + 1 }}", "does not suit"),
        ("{{ order.id.__class__ }}", "unsafe"),
        ("{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}", "loop turns"),
        ("{% for a in range(99999) %}" + "x" * 99 + "{% endfor %}", "1,000,000 characters"),
        ("{{ 'x' * 10**10 }}", "1,000,000 characters"),
        ("{{ 9 ** (9 ** 9) }}", "bits"),
        ("{% set a = 'x' %}" + "{% set a = a ~ a %}" * 50, "1,000,000 characters"),
        ("{% set a = 'x' %}" + "{% set a = [a, a] %}" * 50 + "{{ a }}", "1,000,000 characters"),
        ("{{ ('x' * 99999) | replace('x', 'y' * 99999) }}", "1,000,000 characters"),
        ("{{ range(99999) | join('x' * 99999) }}", "1,000,000 characters"),
        ("{{ '%9999999999d' % 1 }}", "999 wide"),
        ("{{ 'x'.ljust(10**10) }}", "cannot be called"),
    ],
    ids=lambda given: given[:30],
)
def test_what_cannot_be_filled_in_is_rejected_with_its_cause_and_no_value(source, cause):
    with pytest.raises(Rejected, match=cause) as raised:
        fill(source, order={"id": "private"}, nothing=None)
    assert "private" not in str(raised.value)


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ({"text": "a\n{{ b"}, "templates.note.text: line 2"),
        ({"html": "{{ a | safe }}"}, "no filter is called 'safe'"),
        ({"text": "{% include 'x' %}"}, "include %} is not supported"),
        ({"text": "{{ " + "(" * 500 + "}}"}, "nested too deeply"),
        ({"text": "a", "variants": {"de": "b"}}, "must be a list"),
        ({"title": "a"}, "needs text, markdown or html"),
        ({"text": "a", "variants": [{"text": "b"}]}, "needs a channel, a language or both"),
        (
            {"text": "a", "variants": [{"channel": "mial", "text": "b"}]},
            "variants.0.channel.*Did you mean 'mail'",
        ),
        ({"text": "a", "variants": [{"language": "German", "text": "b"}]}, "language's code"),
        (
            {"text": "a", "language": "de", "variants": [{"language": "DE", "text": "b"}]},
            "same channel and language",
        ),
    ],
)
def test_a_bad_template_stops_the_config(template, fault):
    with pytest.raises(ConfigError, match=fault):
        check_templates(templates_of(template), ["mail"], "reach.yaml")


@pytest.mark.parametrize(
    ("channel", "language", "title", "text"),
    [
        ("mail", None, "Hi", "usual"),
        ("mail", "fi", "Hi", "usual"),
        ("sms", "fi", "Hi", "sms"),
        ("mail", "en-US", "Hi", "usual"),
        ("mail", "en-GB", "Hi", "en_gb"),
        ("mail", "de-AT", "Hallo", "de"),
        ("sms", "de", "Hallo", "de sms"),
        ("sms", "pt", "Hi", "pt-BR"),
        ("mail", "zh-CN", "Hi", "zh"),
        ("mail", "zh-TW", "Hi", "zh-Hant"),
    ],
)
def test_a_reader_gets_the_nearest_language_and_then_their_channel(channel, language, title, text):
    variants = [{"language": name, "text": name} for name in ("en_gb", "pt-BR", "zh", "zh-Hant")]
    variants += [{"language": "de", "text": "de", "title": "Hallo"}, {"channel": "sms", "text": "sms"}]
    variants += [{"channel": "sms", "language": "DE", "text": "de sms"}]
    message = fill({"language": "en", "title": "Hi", "markdown": "*usual*", "variants": variants})
    chosen = variant_for(message, channel, language)
    assert (chosen.title, chosen.plain) == (title, text)
