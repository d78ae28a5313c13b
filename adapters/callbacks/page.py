"""The page behind a question's link: plain HTML with no script, in which all that users wrote is escaped."""

# ruff: noqa: E501

import base64
from collections.abc import Mapping
from hashlib import sha256

from jinja2 import Environment, StrictUndefined

from reach_fabric.fabric.replies.answering import Form, Given, choices_of
from reach_fabric.fabric.replies.shapes import Unfitting

_STYLE = """
:root { color-scheme: light dark; font: 1.1rem/1.5 system-ui, sans-serif }
main { max-width: 36rem; margin: 1.5rem auto; padding: 0 .5rem; overflow-wrap: anywhere }
h1 { font-size: 1.3rem }
p { white-space: pre-wrap }
label, input, select, textarea, button { display: block; width: 100%; box-sizing: border-box; font: inherit }
input, select, textarea, button { margin: .25rem 0 1rem; padding: .7rem }
small { display: block }
[role=alert] { border-left: .3rem solid #d33; padding-left: .7rem }
"""

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'; "
    f"style-src 'sha256-{base64.b64encode(sha256(_STYLE.encode()).digest()).decode()}'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "X-Robots-Tag": "noindex",
}

# Choices and fields travel as their places, since browsers rewrite line breaks in names and values.
_PAGE = Environment(
    autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
).from_string(
    """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{{ title or "A question for you" }}</title>
<style>{{ style | safe }}</style>
<main>
{% if title %}<h1 dir="auto">{{ title }}</h1>{% endif %}
<p dir="auto">{{ text }}</p>
{% if problem %}<p role="alert">{{ problem }}</p>{% endif %}
{% if proof and (fields or not choices) %}
<form method="post">
<input type="hidden" name="proof" value="{{ proof }}">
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
<label>Answer<textarea name="text" rows="5" dir="auto" required></textarea></label>
{% endfor %}
<button>Send</button>
</form>
{% endif %}
{% if proof and choices %}
<form method="post">
<input type="hidden" name="proof" value="{{ proof }}">
{% for choice in choices %}
<button name="choice" value="{{ loop.index0 }}" dir="auto">{{ choice }}</button>
{% endfor %}
</form>
{% endif %}
{% if button is defined %}<form method="post"><button>{{ button }}</button></form>{% endif %}
</main>
</html>
"""
)


def notice_page(title: str, text: str) -> str:
    return _PAGE.render(style=_STYLE, title=title, text=text, problem="", proof="")


def button_page(title: str, text: str, button: str) -> str:
    return _PAGE.render(style=_STYLE, title=title, text=text, problem="", proof="", button=button)


def form_page(form: Form, proof: str, entered: Mapping[str, str], problem: str = "") -> str:
    return _PAGE.render(
        style=_STYLE,
        title=form.question.title,
        text=form.question.plain,
        problem=problem,
        proof=proof,
        choices=choices_of(form.record),
        fields=form.shape.fields if form.shape else [],
        entered=entered,
    )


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
