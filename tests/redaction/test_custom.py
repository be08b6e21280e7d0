import pickle
import re
from functools import partial
from itertools import permutations
from urllib.parse import quote, quote_plus

import msgspec
import pytest

from seshmagic.protocol.errors import Malformed
from seshmagic.redaction import PLACEHOLDER, CustomRule, redact
from seshmagic.redaction.redactor import redact_records
from tests.redaction import fakes


def clean(text, *rules):
    return redact(text.encode(), rules).data.decode()


@pytest.mark.parametrize("spelling", fakes.SPELLINGS)
@pytest.mark.parametrize(
    "secret", ["quince", "a/b+c=", 'say"when', "tab\there", "back\\slash", "né😀é", "a.*(b"]
)
def test_a_literal_is_found_however_json_spells_it(secret, spelling):
    left = fakes.through(lambda data: redact(data, (CustomRule(secret),)), f"one\n{secret}\ntwo", spelling)
    assert left == f"one\n{PLACEHOLDER}\ntwo"


@pytest.mark.parametrize("spelling", fakes.SPELLINGS)
@pytest.mark.parametrize(
    "forms",
    [
        ("caf\u00e9-77", "cafe\u0301-77"),
        ("quince\nmedlar", "quince\r\nmedlar"),
        ("p\u00eache\nmedlar", "pe\u0302che\r\nmedlar"),
    ],
)
def test_a_literal_is_found_with_other_line_ends_and_in_another_normal_form(forms, spelling):
    for given, stored in permutations(forms):
        left = fakes.through(partial(redact, extra=(CustomRule(given),)), f"one {stored} two", spelling)
        assert re.fullmatch(r"one (\[REDACTED\]\s+)+two", left)


@pytest.mark.parametrize(
    "encode",
    [
        quote,
        quote_plus,
        lambda text: quote(text).lower(),
        lambda text: quote(quote_plus(text)),
        lambda text: text.replace("@", "%40"),
        lambda text: quote(text).replace("-", "%2D"),
    ],
)
def test_a_literal_is_found_percent_encoded(encode):
    secret = 'tr-0ub@d/r "n\u00e9"+3'
    for spelling in fakes.SPELLINGS:
        text = f"?a=%20{encode(secret)}%20"
        left = fakes.through(partial(redact, extra=(CustomRule(secret),)), text, spelling)
        assert re.fullmatch(r'\?a=%20(\[REDACTED\]"?)+%20', left)


def test_a_percent_encoded_literal_is_found_wherever_it_stands_in_a_long_text():
    for before in ("%20" * 21_843 + "." * extra for extra in range(8)):
        assert clean(f"{before}a%25%40z.", CustomRule("a%@z")) == f"{before}{PLACEHOLDER}."


@pytest.mark.parametrize("secret", ["\u212aelvin", "caf\u00e9 cafe\u0301", "one\r\ntwo\nthree"])
def test_a_literal_in_no_single_form_is_found_as_given(secret):
    assert not clean(secret, CustomRule(secret)).replace(PLACEHOLDER, "").strip()


def test_records_wait_for_the_rest_of_a_literal_with_other_line_ends():
    assert redact_records(b'{"a":"quince"}\r\n', (CustomRule('quince"}\n{"b":"medlar'),)) is None


@pytest.mark.parametrize("spelling", fakes.SPELLINGS)
def test_a_pattern_sees_decoded_text(spelling):
    rules = (CustomRule(r"\bcorp-[a-z]+/\d+", is_pattern=True),)
    left = fakes.through(lambda data: redact(data, rules), "a\ncorp-abc/12\tb xcorp-abc/12", spelling)
    assert left == f"a\n{PLACEHOLDER}\tb xcorp-abc/12"


def test_matches_are_counted_once_and_a_second_pass_finds_none():
    rules = (CustomRule("quince"), CustomRule("[A-Z]{8}", is_pattern=True))
    first = redact(fakes.record(fakes.record("quince\nABCDEFGH quince")).encode(), rules)
    assert first.counts == {"custom": 3}
    assert redact(first.data, rules).data is first.data


def test_a_number_outside_a_string_becomes_null():
    rule = CustomRule("4711")
    assert clean('{"a":4711,"b":"4711","c":[147112]}', rule) == '{"a":null,"b":"[REDACTED]","c":[null]}'
    assert clean("pin 4711\n4711", rule) == "pin [REDACTED]\n[REDACTED]"


def test_json_syntax_is_never_replaced():
    assert clean('{"a":true,"b":"true"}', CustomRule("true")) == '{"a":true,"b":"[REDACTED]"}'


def test_a_long_match_is_replaced_whole_wherever_it_starts():
    rule = CustomRule(r"corp_\w+", is_pattern=True)
    for offset in range(4090, 8200, 41):
        assert clean(" " * offset + "corp_" + "x" * 30_000 + " y", rule) == " " * offset + "[REDACTED] y"


def test_a_pattern_that_looks_far_ahead_does_not_stall():
    result = redact(b"ab " * 10_000, (CustomRule("ab.*z|ab", is_pattern=True),))
    assert result.counts == {"custom": 10_000}


@pytest.mark.parametrize(
    "pattern",
    ["", "(hush", r"(hush)\1", "(?=hush)", "h*", "hush|", r"\b", r"\B", "^", r"\pL{900}hush", "\ud800"],
)
def test_an_unsafe_pattern_is_refused_without_being_quoted(pattern):
    with pytest.raises(Malformed) as refusal:
        CustomRule(pattern, is_pattern=True)
    assert "hush" not in str(refusal.value)


@pytest.mark.parametrize("literal", ["", "abc", "      ", "a" * 5000])
def test_a_literal_that_is_too_short_or_long_is_refused(literal):
    with pytest.raises(Malformed):
        CustomRule(literal)


def test_a_rule_travels_between_processes_and_stays_out_of_logs():
    rule = CustomRule("quince")
    assert {
        pickle.loads(pickle.dumps(rule)),
        msgspec.json.decode(msgspec.json.encode(rule), type=CustomRule),
    } == {rule}
    assert "quince" not in repr(rule)


@pytest.mark.parametrize(
    ("pattern", "text"),
    [
        (r"\Bfoo|bar", "xfoo"),
        (r"\b-foo|bar", "x-foo"),
        (r"(?i)quince", "QUINCE"),
        (r"\Q\b\Efoo", r"\\bfoo"),
        (r"ab\ncd", r"ab\\ncd"),
    ],
)
def test_a_pattern_is_not_ruled_out_by_the_way_it_begins(pattern, text):
    assert PLACEHOLDER in clean(f'"{text}"', CustomRule("absent"), CustomRule(pattern, is_pattern=True))
