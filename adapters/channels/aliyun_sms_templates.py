"""Aliyun sends only templates that it has approved. This finds the one that spells a given text."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

_VARIABLE = re.compile(r"\$?\{([A-Za-z][A-Za-z0-9_]*)\}")


def on_one_line(text: str) -> str:
    return " ".join(text.split())


@dataclass(frozen=True)
class Approved:
    code: str
    words: tuple[str, ...]
    """The fixed parts: before, between and after the variables."""
    variables: tuple[str, ...]

    @classmethod
    def parse(cls, code: str, wording: str) -> "Approved":
        parts = _VARIABLE.split(on_one_line(wording))
        words, variables = tuple(parts[::2]), tuple(parts[1::2])
        if not wording.strip() or any("{" in part for part in words):
            raise ValueError(
                f"{code} must have the words that Aliyun approved, with variables as in {{code}}"
            )
        return cls(code, words, variables)

    def values_for(self, text: str, longest: int) -> dict[str, str] | None:
        """Values of 1 to `longest` characters with which it spells exactly this text, if there are any."""
        if not text.startswith(self.words[0]):
            return None
        # One way to spell the text up to each place. A regex could take exponential time.
        ways: dict[int, dict[str, str]] = {len(self.words[0]): {}}
        for variable, word in zip(self.variables, self.words[1:], strict=True):
            further: dict[int, dict[str, str]] = {}
            for start, values in ways.items():
                for end in range(start + 1, min(start + longest, len(text)) + 1):
                    if end + len(word) not in further and text.startswith(word, end):
                        value = text[start:end]
                        if values.get(variable, value) == value:
                            further[end + len(word)] = values | {variable: value}
            ways = further
        return ways.get(len(text))


def by_specificity(templates: Mapping[str, str]) -> list[Approved]:
    """Those with the most fixed words first, so that a general one takes only what no other fits."""
    parsed = [Approved.parse(code, wording) for code, wording in templates.items()]
    return sorted(parsed, key=lambda template: -sum(map(len, template.words)))
