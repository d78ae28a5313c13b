import pytest

from reach_fabric.fabric.people.spelling import spell
from reach_fabric.protocols.people import Person, Profile

PHONES = {
    ("DE", "+4915123456789"): [
        "+49 151 23456789",
        "0151 23456789",
        "0151/2345-6789",
        "+49 (0)151 2345 6789",
        "(+49) 151.234.56789",
        "0049 151 23456789",
        "4915123456789",
        "tel:+49-151-23456789",
        "\u202a+49\xa0151\xa023456789\u202c",
        "\uff0b\uff14\uff19151 23456789",
        "'+4915123456789",
        '="+4915123456789"',
        "4915123456789.0",
        "0151\u20132345\u20116789",
    ],
    ("US", "+16463123456"): ["(646) 312-3456", "646.312.3456", "1-646-312-3456", "6463123456"],
    ("US", "+442079460958"): ["011 44 20 7946 0958", "0044 20 7946 0958", "+44 020 7946 0958"],
    ("CN", "+8613812345678"): ["138 1234 5678", "86 13812345678"],
    ("IT", "+390236618300"): ["02 3661 8300"],
    ("EG", "+201001234567"): ["\u0660\u0661\u0660\u0660\u0661\u0662\u0663\u0664\u0665\u0666\u0667"],
    (None, "+4915123456789"): ["+4915123456789", "004915123456789"],
}


def test_a_phone_number_has_one_spelling():
    for (region, number), spellings in PHONES.items():
        assert {typed: spell("phone", typed, region)[1] for typed in spellings} == dict.fromkeys(
            spellings, number
        )


def test_an_email_address_has_one_alias_and_keeps_the_case_of_its_local_part():
    for typed in [
        " Ed@Example.COM ",
        "Ed Miller <Ed@example.com>",
        '"Miller, Ed" <Ed@example.com>',
        "mailto:Ed@example.com",
        "Ed\uff20example.com.",
        "Ed@example.com\u200b",
    ]:
        assert spell("email", typed, None) == ("email:ed@example.com", "Ed@example.com")
    assert spell("email", "a@xn--mller-kva.de", None)[0] == spell("email", "a@MÜLLER.de", None)[0]
    assert spell("email", "a+b@example.com", None)[0] != spell("email", "a@example.com", None)[0]


@pytest.mark.parametrize(
    ("kind", "typed", "region", "cause"),
    [
        ("phone", "0151 23456789", None, "no country code.*`region`"),
        ("phone", "15122345678", "DE", r"may be \+4915122345678 or \+15122345678"),
        ("phone", "442079460958", "US", r"If it is \+442079460958, write the \+"),
        ("phone", "312 3456", "US", "is no phone number in US"),
        ("phone", "+1 312 3456", "US", "too few or too many digits"),
        ("phone", "+999 12345678", "US", "not a country code"),
        ("phone", "4,91512E+12", "DE", "a spreadsheet has rounded this"),
        ("phone", "+1 646 312 3456 x12", "US", "no words or extension"),
        ("phone", "+49 151 23456789, +49 30 123456", "DE", "one phone number"),
        ("email", "a@example.com; b@example.com", None, "several email addresses"),
        ("email", "ed@example,com", None, "must be one email address"),
        ("email", "ed@example.com\nBcc: x", None, "must be one email address"),
        ("chat", "1.23457E+11", None, "a spreadsheet has rounded this"),
        ("chat", "a\nb", None, "on one line"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(kind, typed, region, cause):
    with pytest.raises(ValueError, match=cause):
        spell(kind, typed, region)


def test_zones_languages_and_tags_have_one_spelling():
    profile = Profile(timezone="america/new york", language="ZH_hans_cn.UTF-8", tags="VIP; staff, vip")
    assert (profile.timezone, profile.language, profile.tags) == (
        "America/New_York",
        "zh-Hans-CN",
        ("vip", "staff"),
    )
    for field, typed, cause in [
        ("timezone", "Berlin", "Did you mean 'Europe/Berlin'"),
        ("timezone", "EST", "no summer time"),
        ("language", "German", "not a language's code"),
    ]:
        with pytest.raises(ValueError, match=cause):
            Profile(**{field: typed})


def test_the_most_specific_preference_holds():
    keys = ["billing", "critical", "bulk", "outage/critical", "default"]
    person = Person(id="ann", preferences={key: (key,) for key in keys})
    assert person.preferred("Billing", "bulk") == ("billing",)
    assert person.preferred("billing", "critical") == ("critical",)
    assert person.preferred("outage", "critical") == ("outage/critical",)
    assert person.preferred("news", "bulk") == ("bulk",)
    assert person.preferred(None, "normal") == ("default",)
