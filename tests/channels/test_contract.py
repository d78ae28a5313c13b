import pickle

import pytest
from pydantic import BaseModel, SecretStr, ValidationError

from reach_fabric.protocols.channel import MAX_RETRY_AFTER, ChannelSettings, SendFailed, excerpt, redact
from reach_fabric.protocols.content import Message


class Login(BaseModel):
    password: SecretStr


class Secretive(ChannelSettings):
    url: SecretStr = SecretStr("https://team.example.com/hooks/T0KEN-in-path?key=T0KEN-in-query")
    logins: dict[str, list[Login]]


SETTINGS = Secretive(logins={"eu": [{"password": "p@ss/wörd"}, {"password": "p@ss/wörd-longer"}]})


def test_a_message_is_the_same_however_it_is_given():
    message = Message("hi")
    assert message == Message(text="hi") == Message.model_validate("hi")
    assert message == Message.model_validate_json(message.model_dump_json())
    assert message == Message.model_validate_json('"hi"')


@pytest.mark.parametrize(
    "given", [{}, {"title": "only"}, {"text": "hi", "txt": "hi"}, {"text": "hi", "channels": []}, 7]
)
def test_a_message_that_cannot_be_sent_is_a_validation_error(given):
    with pytest.raises(ValidationError):
        Message.model_validate(given)


def test_plain_prefers_text_and_then_markdown():
    assert Message("t", markdown="*m*", html="<p>h</p>").plain == "t"
    assert Message(markdown="*m*", html="<p>h</p>").plain == "m"


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("<h1>A &amp; B</h1>\n<p>one\n  <b>two</b><br>three</p>", "A & B\n\none two\nthree"),
        ("<title>t</title><style>p {}</style><script>x()</script>seen", "seen"),
        ("<ul><li>a<li>b</ul>", "- a\n- b"),
        ("<table><tr><td>a<td>b<tr><td>c<td>d</table>", "a b\nc d"),
        ("<pre>a\n  b</pre>", "a\n  b"),
        ('<a href="https://example.com/?a=1&amp;b=2">Open</a>', "Open (https://example.com/?a=1&b=2)"),
        ('<a href="https://example.com">https://example.com</a>', "https://example.com"),
        ("1 < 2 <![broken", "1 < 2"),
    ],
)
def test_html_reduces_to_readable_text(html, text):
    assert Message(html=html).plain == text


@pytest.mark.parametrize(
    ("asked", "kept"), [(2, 2), (-5, 0), (float("inf"), MAX_RETRY_AFTER), (float("nan"), None), (None, None)]
)
def test_retry_after_is_bounded(asked, kept):
    assert SendFailed("throttled", "slow down", asked).retry_after == kept


def test_a_failure_survives_pickling():
    failure = pickle.loads(pickle.dumps(SendFailed("throttled", "slow down", retry_after=2)))
    assert (failure.kind, str(failure), failure.retry_after) == ("throttled", "slow down", 2)


def test_a_misspelt_kind_of_failure_is_refused():
    with pytest.raises(ValueError, match="Did you mean 'permanent'"):
        SendFailed("permanant", "no")


@pytest.mark.parametrize(
    "secret",
    [
        "p@ss/wörd",
        "p@ss/wörd-longer",
        "p%40ss%2Fw%C3%B6rd",
        r"p@ss/w\u00f6rd",
        SETTINGS.url.get_secret_value(),
        "/hooks/T0KEN-in-path?key=T0KEN-in-query",
        "T0KEN-in-path",
        "T0KEN-in-query",
        "team.example.com",
    ],
)
def test_redact_removes_nested_encoded_and_partly_quoted_secrets(secret):
    assert redact(f"saw {secret} here", SETTINGS) == "saw *** here"


def test_an_empty_secret_redacts_nothing():
    assert redact("as it was", Secretive(url="", logins={})) == "as it was"


def test_clipping_an_excerpt_never_leaves_half_a_secret():
    for padding in range(285, 300):
        assert "p@" not in excerpt("x" * padding + "p@ss/wörd" + "x" * 50, SETTINGS)
