"""Email addresses, phone numbers and other ids, from how people type them to one spelling.

Each function raises `ValueError` with the rule that was broken.
"""

import re
import unicodedata
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from phonenumbers import PhoneNumber

EMAIL, PHONE = "email", "phone"

# What copying from a chat or an address book brings along: marks of direction, and spaces of no width.
_INVISIBLE = re.compile("[\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\u2066-\u2069\ufeff]")
_ATOM = r"[\w!#$%&'*+/=?^`{|}~-]+"
_EMAIL = re.compile(rf"({_ATOM}(?:\.{_ATOM})*)@([\w-]+(?:\.[\w-]+)*)\.?")
_NAMED = re.compile(r'(?:"[^"]*"\s*|[^<>@]*)<([^<>]*)>')
_PHONE = re.compile(r"[\s(]*\+?[\d\s().\-/\u2010-\u2015\u2212]+")
_ROUNDED = re.compile(r"[+-]?\d(?:[.,]\d+)?[eE]\+\d+")


def spell(kind: str, typed: str, region: str | None) -> tuple[str, str]:
    """The alias, which is the same however it was typed, and the address to send to."""
    text = _INVISIBLE.sub("", typed).strip()
    if kind == EMAIL:
        address = _email(unicodedata.normalize("NFKC", text))
        return f"{kind}:{_fold_email(address)}", address
    check_not_rounded(text)
    if kind == PHONE:
        text = _phone(unicodedata.normalize("NFKC", text), region)
    elif not text or not text.isprintable():
        raise ValueError("must be printable text on one line")
    return f"{kind}:{text}", text


def check_not_rounded(text: str) -> None:
    if _ROUNDED.fullmatch(text):
        raise ValueError(
            f"a spreadsheet has rounded this to {text}. Format the column as text, and fill it again"
        )


def _email(text: str) -> str:
    if named := _NAMED.fullmatch(text):
        text = named[1].strip()
    if text[:7].lower() == "mailto:":
        text = text[7:]
    parts = _EMAIL.fullmatch(text)
    if not parts:
        if text.count("@") > 1:
            raise ValueError("holds several email addresses. Give one, and the others as aliases")
        raise ValueError("must be one email address, as in ed@example.com or Ed <ed@example.com>")
    local, domain = parts.groups()
    if len(local.encode()) > 64 or len(text.encode()) > 254:
        raise ValueError("an email address has at most 254 bytes, 64 of them before the @")
    # Only the recipient's server may ignore the case of the local part.
    return f"{local}@{domain.lower()}"


def _fold_email(address: str) -> str:
    local, _, domain = address.lower().rpartition("@")
    labels = domain.split(".")
    for place, label in enumerate(labels):
        if label.startswith("xn--"):
            with suppress(UnicodeError):
                labels[place] = label[4:].encode().decode("punycode")
    return f"{local}@{'.'.join(labels)}"


def _phone(text: str, region: str | None) -> str:
    # Spreadsheets keep a number as text with ' or ="...", and data frames write it as a float.
    text = re.sub(r"""^(?:'|tel:\s*|="(?=.*"$))|"$|(?<=\d{7})\.0$""", "", text, flags=re.IGNORECASE)
    if not _PHONE.fullmatch(text):
        raise ValueError("must be one phone number, with no words or extension, as in +49 151 23456789")
    digits = "".join(str(int(character)) for character in text if character.isdecimal())
    if "+" in text:
        return _international(digits)
    if region:
        return _national(digits, region)
    if digits.startswith("00"):
        return _international(digits[2:])
    raise ValueError("has no country code. Start it with + and that code, or set `region` in the config")


def _parse(text: str, region: str | None = None) -> "PhoneNumber | None":
    import phonenumbers

    try:
        return phonenumbers.parse(text, region, keep_raw_input=True)
    except phonenumbers.NumberParseException:
        return None


def _e164(number: "PhoneNumber") -> str:
    from phonenumbers import national_significant_number

    return f"+{number.country_code}{national_significant_number(number)}"


def _international(digits: str) -> str:
    """Only its length is checked, since ranges are opened faster than the library's tables are renewed."""
    from phonenumbers import ValidationResult, is_possible_number_with_reason

    number = _parse(f"+{digits}")
    if number is None:
        raise ValueError("is not a country code followed by a phone number")
    if is_possible_number_with_reason(number) != ValidationResult.IS_POSSIBLE:
        raise ValueError(f"has too few or too many digits for a phone number under +{number.country_code}")
    return _e164(number)


def _national(digits: str, region: str) -> str:
    """With no +, it is a number of the region, unless it may as well be one whose + was lost."""
    from phonenumbers import (
        CountryCodeSource,
        PhoneNumberFormat,
        country_code_for_region,
        format_number,
        is_valid_number,
    )

    local = _parse(digits, region)
    if local and local.country_code_source == CountryCodeSource.FROM_NUMBER_WITH_IDD:
        return _international(_e164(local)[1:])
    if local and not is_valid_number(local):
        local = None
    if local and digits == re.sub(r"\D", "", format_number(local, PhoneNumberFormat.NATIONAL)):
        return _e164(local)
    if not local and digits.startswith("00"):
        return _international(digits[2:])
    abroad = _parse(f"+{digits}")
    if abroad and not is_valid_number(abroad):
        abroad = None
    if abroad and abroad.country_code == country_code_for_region(region):
        return _e164(abroad)
    if local and abroad:
        raise ValueError(f"may be {_e164(local)} or {_e164(abroad)}. Write it with + and its country code")
    if local:
        return _e164(local)
    if abroad:
        raise ValueError(f"is no phone number in {region}. If it is {_e164(abroad)}, write the +")
    raise ValueError(
        f"is no phone number in {region}. If it is from elsewhere, start with + and the country code"
    )
