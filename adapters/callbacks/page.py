"""The page behind a question's link: plain HTML with no script, in which all that users wrote is escaped."""

# ruff: noqa: E501

import base64
from collections.abc import Mapping
from hashlib import sha256
from urllib.parse import parse_qsl

from jinja2 import Environment, StrictUndefined
from markupsafe import Markup

from reach_fabric.fabric.replies.answering import Form, Given, choices_of
from reach_fabric.fabric.replies.shapes import Unfitting

_MOST_FIELDS = 1000

_STYLE = """
:root { color-scheme: light dark; font: 1.0625rem/1.5 system-ui, sans-serif; color: var(--ink); background: var(--ground);
  --ground: #f4f5f8; --card: #fff; --ink: #1b2030; --faint: #5b6478; --line: #c9cedb; --accent: #3b55d9; --on-accent: #fff; --bad: #c22f3e }
@media (prefers-color-scheme: dark) { :root {
  --ground: #0f1219; --card: #181c27; --ink: #e5e8f0; --faint: #9aa3b8; --line: #3b4358; --accent: #8fa3ff; --on-accent: #0f1219; --bad: #ff8591 } }
body { margin: 0; padding: min(8vh, 4vw) min(2rem, 3vw) }
main { max-width: 34rem; margin: auto; padding: min(2rem, 5vw); border-radius: 1rem; background: var(--card); box-shadow: 0 1px 4px #0002; overflow-wrap: anywhere }
main > :first-child { margin-top: 0 }
main > :last-child { margin-bottom: 0 }
h1 { font-size: 1.35rem; line-height: 1.25 }
p { white-space: pre-wrap }
form { display: grid; grid-template-columns: minmax(0, 1fr); gap: .85rem; margin-top: 1.25rem }
label > span { font-weight: 600 }
small { display: block; color: var(--faint) }
input, select, textarea, button { display: block; box-sizing: border-box; width: 100%; min-height: 3rem; padding: .65rem .8rem; border: 1px solid var(--line); border-radius: .6rem; font: inherit; color: inherit; background: var(--card) }
input, select, textarea { margin-top: .3rem; resize: vertical }
button { border-color: var(--accent); color: var(--on-accent); background: var(--accent); font-weight: 600; cursor: pointer }
button[name=choice] { color: var(--accent); background: none }
:focus-visible { outline: 2px solid var(--accent); outline-offset: 2px }
[role=alert] { padding-left: .7rem; border-left: .25rem solid var(--bad); color: var(--bad) }
"""


def source_hash(source: str) -> str:
    """What lets one inline style or script through a Content-Security-Policy."""
    return f"'sha256-{base64.b64encode(sha256(source.encode()).digest()).decode()}'"


HEADERS = {
    "Content-Security-Policy": "default-src 'none'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'; "
    f"style-src {source_hash(_STYLE)}",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}

# Choices and fields travel as their places, since browsers rewrite line breaks in names and values.
_FORMS = """{% macro form_tag() %}
<form method="post"{{ {"action": action} | xmlattr }}>
{% for name, value in hidden.items() %}<input type="hidden" name="{{ name }}" value="{{ value }}">{% endfor %}
{% endmacro %}
{% if fields or not choices %}
{{ form_tag() }}
{% for field in fields %}
  {% set name = "field" ~ loop.index0 %}
  {% set default = field.schema.get("default") %}
  {% set value = entered.get(name, "" if default is none else field.show(default)) %}
  {% set needed = field.required and not field.nullable %}
<label><span dir="auto">{{ field.label }}</span>{{ " (JSON)" if field.kind == "json" and field.schema }}{{ "" if needed else " (optional)" }}
  {% if field.schema.get("description") %}<small dir="auto">{{ field.schema["description"] }}</small>{% endif %}
  {% if field.options %}
<select name="{{ name }}"{{ " required" if needed }}><option></option>
    {% for option in field.options %}
<option value="{{ option }}"{{ " selected" if option == value }}>{{ option }}</option>
    {% endfor %}
</select>
  {% elif field.kind in ("integer", "number") %}
<input name="{{ name }}" type="number" step="{{ 1 if field.kind == "integer" else "any" }}" value="{{ value }}"{{ " required" if needed }}>
  {% elif field.schema.get("format") in ("date", "email") %}
<input name="{{ name }}" type="{{ field.schema["format"] }}" value="{{ value }}"{{ " required" if needed }}>
  {% else %}
<textarea name="{{ name }}" rows="{{ 5 if field.kind == "json" else 2 }}" dir="auto"{{ " required" if needed }}>{{ value }}</textarea>
  {% endif %}
</label>
{% else %}
<label><span>Answer</span><textarea name="text" rows="4" dir="auto" required></textarea></label>
{% endfor %}
<button>Send</button>
</form>
{% endif %}
{% if choices %}
{{ form_tag() }}
{% for choice in choices %}
<button name="choice" value="{{ loop.index0 }}" dir="auto">{{ choice }}</button>
{% endfor %}
</form>
{% endif %}
"""

_FRAME = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title or "A question for you" }}</title>
<style>{{ style | safe }}</style>
<main>
{% if title %}<h1 dir="auto">{{ title }}</h1>{% endif %}
<p dir="auto">{{ text }}</p>
{% if problem %}<p role="alert">{{ problem }}</p>{% endif %}
{{ forms }}
{% if button is defined %}<form method="post"><button>{{ button }}</button></form>{% endif %}
</main>
</html>
"""

_JINJA = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
_PAGE, _ANSWER_FORMS = (
    _JINJA.from_string(_FRAME, {"style": _STYLE, "problem": "", "forms": ""}),
    _JINJA.from_string(_FORMS),
)


def notice_page(title: str, text: str) -> str:
    return _PAGE.render(title=title, text=text)


def button_page(title: str, text: str, button: str) -> str:
    return _PAGE.render(title=title, text=text, button=button)


def form_page(form: Form, proof: str, entered: Mapping[str, str], problem: str = "") -> str:
    forms = answer_forms(form, {"proof": proof}, entered)
    return _PAGE.render(title=form.question.title, text=form.question.plain, problem=problem, forms=forms)


def answer_forms(
    form: Form, hidden: Mapping[str, str], entered: Mapping[str, str], action: str | None = None
) -> Markup:
    """The fields and buttons whose entries `given_in` reads."""
    fields, choices = form.shape.fields if form.shape else [], choices_of(form.record)
    return Markup(
        _ANSWER_FORMS.render(fields=fields, choices=choices, hidden=hidden, entered=entered, action=action)
    )


def form_entries(body: bytes) -> dict[str, str]:
    """Raises `ValueError`."""
    return dict(parse_qsl(body.decode(), errors="strict", max_num_fields=_MOST_FIELDS))


def given_in(form: Form, entered: Mapping[str, str]) -> Given:
    """Raises `Unfitting`."""
    entered = {name: value.replace("\r\n", "\n") for name, value in entered.items()}
    choices = {str(place): choice for place, choice in enumerate(choices_of(form.record))}
    if "choice" in entered or form.record.choices:
        if entered.get("choice") not in choices:
            raise Unfitting("Please press one of the buttons.")
        return Given(choices[entered["choice"]])
    if shape := form.shape:
        by_name = {field.name: entered.get(f"field{place}", "") for place, field in enumerate(shape.fields)}
        return Given(value=shape.from_form(by_name))
    return form.read(entered.get("text", "").strip())
