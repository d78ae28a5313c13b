"""Replies as people type them. Pure functions; where a reply could mean two things, they find nothing."""

# People type fullwidth and curly marks.
# ruff: noqa: RUF001

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

_MOST_CODES = 5
LONGEST_CHOICE = 10_000
"""Characters, signature and all, beyond which a reply is taken for neither a choice nor a keyword."""
_CODE = r"(?:[AC-HJKMNP-RT-Y][2-79]){2,6}[AC-HJKMNP-RT-Y]?"
_MARKED_CODE = re.compile(rf"[#＃] ?({_CODE})(?![a-z0-9])", re.I | re.A)
_ANY_CODE = re.compile(
    rf"(?:(?:\bcode:? )?[#＃] ?|\bcode:? |(?<![\w@./=-]))({_CODE})(?![\w@/=-])", re.I | re.A
)

_ATTRIBUTION = re.compile(
    r"(On|Am|Le|El|Il|Op|Em|Den)\b.*\d.*"
    r"\b(wrote|schrieb|a écrit|escribió|ha scritto|schreef|escreveu|skrev)\b.*:"
    r"|.*\d.*(写道|寫道)[:：]|.*\d.*<[^<>\s@]+@[^<>\s@]+> ?:"
)
_LONGEST_ATTRIBUTION, _LINES_SEARCHED = 300, 300
_ORIGINAL_FOLLOWS = re.compile(r"-{2,} ?[^-]{5,40} ?-{2,}|_{10,}")
_FROM = re.compile(r"\*?(From|Von|De|Da|Van|发件人) ?[:：]\*? ?\S.*")
_NEXT_HEADER = re.compile(
    r"\*?(Sent|Date|To|Gesendet|Datum|Envoyé|Enviado|Inviato|Verzonden|发送时间) ?[:：].*"
)
_SIGNATURE_FOLLOWS = re.compile(r"--|Sent from (my|Mail|Outlook) .{1,40}|Get Outlook for .{1,80}")

_GREETING = re.compile(r"(hi|hello|hey|dear|good (morning|afternoon|evening))( [\w.-]+){0,2}[,!.:]?", re.I)
_SIGN_OFF = re.compile(
    r"((many )?thanks|thank you|thx|cheers|best|((best|kind) )?regards|sincerely)[,.!]*", re.I
)
_COURTESY = re.compile(r"^please,? |[,.!]? (please|pls|thanks|thank you|thx)$")
_TRIMMINGS = " .!,;:\"'“”‘’„«»*_`()[]。、"
_NUMBERED = re.compile(r"(?:(?:option|choice|number|no\.) ?|#)?([0-9]{1,3})(?:[.):]? ?[-–]? (.+))?")

_SAME_AS = {
    **dict.fromkeys(("y", "yeah", "yep", "yup", "ok", "okay", "sure", "👍"), "yes"),
    **dict.fromkeys(("n", "nope", "nah", "👎"), "no"),
}
_STOPS = frozenset({"stop", "stopall", "stop all", "unsubscribe", "optout", "opt out", "opt-out"})
_STARTS = frozenset({"start", "unstop"})


@dataclass(frozen=True)
class Typed:
    words: str
    """What they wrote themselves: no quoted mail and no signature."""
    codes: tuple[str, ...]
    """What in those words has the form of a reply code."""
    has_marked_code: bool
    quoted_codes: tuple[str, ...]

    def without(self, code: str) -> str:
        words = _ANY_CODE.sub(lambda found: "\0" if found[1].upper() == code else found[0], self.words)
        return re.sub(r"[(\[]?\0[)\]]?[:,]? ?", "", words).strip()

    @property
    def is_stop(self) -> bool:
        return _gist(self.words) in _STOPS

    @property
    def is_start(self) -> bool:
        return _gist(self.words) in _STARTS


def read(text: str, *, is_mail: bool = True) -> Typed:
    """Outside mail, what looks like a quote is the writer's own unless it holds a question's code."""
    text = text.replace("\0", "")
    own, quoted = _split_quote(text.splitlines())
    quoted_codes = _codes(_MARKED_CODE, "\n".join(quoted))
    words = ("\n".join(own) if is_mail or quoted_codes else text).strip()
    return Typed(words, _codes(_ANY_CODE, words), _MARKED_CODE.search(words) is not None, quoted_codes)


def _codes(pattern: re.Pattern[str], text: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(code.upper() for code in pattern.findall(text)))[:_MOST_CODES]


def _split_quote(lines: list[str]) -> tuple[list[str], list[str]]:
    """Lines marked with ">" may have the reply below them. An unmarked original runs to the end."""
    own: list[str] = []
    quoted: list[str] = []
    bare = [*(line.strip() for line in lines), "", "", ""]
    place = 0
    while place < len(lines):
        line = bare[place]
        if line.startswith(">"):
            quoted.append(line)
        elif place >= _LINES_SEARCHED:
            own.append(lines[place])
        elif span := _attribution_lines(line, bare[place + 1]):
            place += span - 1
            if not next(filter(None, bare[place + 1 : place + 4]), "").startswith(">"):
                break
        elif _ends_own_words(line, bare[place + 1]):
            break
        else:
            own.append(lines[place])
        place += 1
    return own, quoted + lines[place:]


def _attribution_lines(line: str, following: str) -> int:
    """How many lines say "On Monday, Ann wrote:", which mail clients wrap."""
    for count, text in enumerate((line, f"{line} {following}"), 1):
        is_candidate = text.endswith((":", "：")) and len(text) < _LONGEST_ATTRIBUTION
        # A reply right above a whole attribution is no first half of one.
        if (
            is_candidate
            and _ATTRIBUTION.fullmatch(text)
            and not (count == 2 and _ATTRIBUTION.fullmatch(following))
        ):
            return count
    return 0


def _ends_own_words(line: str, following: str) -> bool:
    if _FROM.fullmatch(line) and _NEXT_HEADER.fullmatch(following):
        return True
    return bool(_ORIGINAL_FOLLOWS.fullmatch(line) or _SIGNATURE_FOLLOWS.fullmatch(line))


def _fold(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _loosen(text: str) -> str:
    """Without the punctuation, skin tones and invisible marks around a word."""
    bare = re.sub("[\ufe0f\ufeff\u200b-\u200f\U0001f3fb-\U0001f3ff]", "", _fold(text))
    # ".5" is not 5.
    return re.sub(r"^[.,](?=[0-9])", "0.", bare).strip(_TRIMMINGS)


def the_point(words: str, name: str = "") -> str:
    """A letter without its quotes, its greeting, its sign-off and its writer's name."""
    lines = [line.strip() for line in _split_quote(words.splitlines())[0] if line.strip()]
    if len(lines) > 1 and _GREETING.fullmatch(lines[0]):
        del lines[0]
    closing = next((place for place, line in enumerate(lines) if place and _SIGN_OFF.fullmatch(line)), None)
    if closing and _only_signs(lines[closing], lines[closing + 1 :], name):
        del lines[closing:]
    if len(lines) > 1 and _is_name(lines[-1], name):
        del lines[-1]
    return "\n".join(lines)


def _is_name(line: str, name: str) -> bool:
    words = set(_loosen(line.lstrip("-–")).split())
    return bool(words) and words <= set(_fold(name).split())


def _only_signs(sign_off: str, after: list[str], name: str) -> bool:
    """Whether what follows a sign-off is a signature, and no second thought."""
    if not after or (len(after) == 1 and sign_off.endswith(",") and after[0].istitle()):
        return True
    return _is_name(after[0], name) and not any(re.match(r"p\.? ?s\b", line, re.I) for line in after)


def _gist(words: str) -> str:
    if len(words) > LONGEST_CHOICE:
        return ""
    return _COURTESY.sub("", _loosen(the_point(words))).strip(_TRIMMINGS)


def choice_of(words: str, choices: Sequence[str], *, numbered: bool = True) -> str | None:
    """The one choice that the words name, by its label or, if the choices were numbered, its number."""
    gist = _gist(words)
    for normal, said in ((_fold, _fold(words)), (_loosen, _loosen(words)), (_loosen, gist)):
        if said and (found := [choice for choice in choices if normal(choice) == said]):
            return found[0] if len(found) == 1 else None
    if same := [choice for choice in choices if _loosen(choice) == _SAME_AS.get(gist)]:
        return same[0]
    number = _NUMBERED.fullmatch(gist)
    if not (number and numbered and 1 <= int(number[1]) <= len(choices)) or has_numbers(choices):
        return None
    choice = choices[int(number[1]) - 1]
    if number[2] is not None:
        return choice if _loosen(number[2]) == _loosen(choice) else None
    # Among "2 days" and "1 hour", 2 could be either.
    is_start_of_another = any(re.match(rf"\W*{number[1]}\b", other) for other in choices if other != choice)
    return None if is_start_of_another else choice


def has_numbers(choices: Sequence[str]) -> bool:
    return any(_loosen(choice).isdecimal() for choice in choices)
