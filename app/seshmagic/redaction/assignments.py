"""Values that a name marks as secret: in env files, YAML, JSON, XML, code, headers, queries and flags."""

import re
from collections.abc import Iterator, Sequence

from seshmagic.redaction import values, verdicts
from seshmagic.redaction.escapes import BLANK, DOUBLE_QUOTE, NEWLINE, QUOTE
from seshmagic.redaction.names import KEYWORD, QUALIFIER, Holds, classify
from seshmagic.redaction.spans import MARK, Rule, Span
from seshmagic.redaction.values import Value

_NAME_BYTES = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_-"
_SPACE = rb"(?:" + BLANK + rb"|" + NEWLINE + rb"){0,80}+"
_BLANKS = BLANK + rb"{0,40}+"
# What a numbered listing or a diff puts before each line.
_MARGIN = rb"(?:[ ]{0,8}[0-9]{1,6}(?:\xe2\x86\x92|\t|\\{1,8}t)|\+)?"
_ASSIGNMENT = re.compile(
    rb"""(?ix) [\w-]{1,60}+ (?P<close>%(quote)b\]?|\*\*)?
    (?: (?P<pair> (?:,%(space)b|%(blanks)b%(newline)b%(margin)b%(blanks)b|\ )
                  %(quote)b?(?:Parameter)?value(?P<pair_close>%(quote)b)?%(blanks)b[:=]%(blanks)b )
      | (?P<block> :\ [|>][+-]?%(newline)b%(margin)b%(blanks)b )
      | (?P<typed> :\ ?[&\w.\[\]|\ ]{2,30}?\ ?=\ ?(?=%(quote)b) )
      | (?P<compared> %(blanks)b[!=]==?%(blanks)b(?=%(quote)b) )
      | (?P<operator> %(blanks)b(?:=>|[:?]=|:\*\*|=(?!=)|:(?!:))(?:%(space)b(?=%(double)b)(?<![n\n])|%(blanks)b) )
      | (?P<tag> >(?=[^<\s]{1,256}</) )
      | (?P<listed> ,%(space)b(?=%(quote)b) )
      | (?P<spaced> \ {1,8}(?:is:?\ )? )
    )"""
    % {
        b"quote": QUOTE,
        b"double": DOUBLE_QUOTE,
        b"space": _SPACE,
        b"blanks": _BLANKS,
        b"newline": NEWLINE,
        b"margin": _MARGIN,
    }
)
_SCHEME = re.compile(
    rb"(?i)(?:(bearer|basic|token|bot|api-?key|key|negotiate|ntlm|ssws|dpop)|digest|oauth|aws[\w-]*) +"
)
_COOKIE = re.compile(rb"[\w.%-]+=([^;\s]+)")
_AFTER_STRING = re.compile(rb"[,:\]}]")
_NUMBER = re.compile(rb"[0-9]{4,64}(?![\w.])")
_LINE_END = re.compile(rb"""[\r\n]|\\{1,8}[nr]|\\{0,15}"|\Z|;[A-Z]|&\w""")
_ESCAPE_LETTERS = re.compile(rb"[nrt]|u[0-9a-fA-F]{4}|")
_LAST_NAME = re.compile(rb"(?is).*(?=" + KEYWORD + QUALIFIER + rb"""[\\"'`\]*\s!?:=>])""")
_SPOKEN_KEY = re.compile(rb"(?i)(?:api|secret|access|licen[cs]e) \Z")
_COLOUR_REST = re.compile(rb"[0-9]*m")
_NAME_REACH_BYTES = 240

# The start of each form of `_ASSIGNMENT`, loosely.
_AFTER_NAME = (
    rb"""[\\"'`\]* \t]*[!?]?[:=]""",
    rb"(?:\\+t)+ *[:=]",
    rb">[^<\s]",
    rb"""\\*["'],(?:\s|\\+n)*\\*["']""",
    rb"""(?:[\\"'\s0-9+,\xe2\x86\x92]|\\[nrt])+(?:parameter)?value[:=]""",
    rb""" +(?:is:? )?(?:\\*["'`]|[!-/:-\[\]-~]*(?:[0-9]|(?-i:[a-z][A-Z][A-Z])))""",
)


def rules() -> Iterator[Rule]:
    yield Rule(rb"(?i)%b%b(?:%b)" % (KEYWORD, QUALIFIER, b"|".join(_AFTER_NAME)), _find, from_end=True)
    yield Rule(rb"(?i)-%b [^\s-]" % KEYWORD, _find, from_end=True)


def _find(text: bytes, trigger_end: int) -> Sequence[Span]:
    keyword = _LAST_NAME.match(text, max(0, trigger_end - _NAME_REACH_BYTES), trigger_end)
    if keyword is None:
        return ()
    at = keyword.end()
    name = _name(text, at)
    holds = classify(name)
    assignment = _ASSIGNMENT.match(text, at) if holds else None
    if holds is None or assignment is None:
        return ()
    form, start = assignment.lastgroup, assignment.end()
    close = assignment["pair_close" if form == "pair" else "close"] or b""
    value = values.read(text, start)
    if value is None:
        return ()
    # After a closing quote, a bare value may stand outside any JSON string.
    if (
        not value.quoted
        and close.endswith(b'"')
        and _AFTER_STRING.search(text, assignment.start(form or 0), start + 1)
    ):
        return _json_number(text, start, close) if holds is Holds.PASSWORD else ()
    flag = name.startswith(b"--") or (name.startswith(b"-") and form == "spaced")
    if holds is Holds.AUTHORIZATION and (span := _authorization(text, value)):
        return (span,)
    if holds is Holds.COOKIE and form == "operator" and (span := _cookie(text, value)):
        return (span,)
    if form in ("spaced", "listed") and not flag:
        secret = _is_secret_in_passing(value, holds, name, spaced=form == "spaced")
    else:
        tight = assignment["operator"] == b"="
        shell = flag or (tight and (name.isupper() or _in_query(text, at, name)))
        if shell and holds is Holds.MAYBE and name.endswith(b"_TOKEN"):
            holds = Holds.SECRET
        secret = _is_assigned_secret(text, value, holds, form, shell=shell, tight=tight)
    if not secret:
        return ()
    return (Span(value.start, value.end(text), "password" if holds is Holds.PASSWORD else "assignment"),)


def _name(text: bytes, at: int) -> bytes:
    before = text[max(0, at - 64) : at + 1]
    start = at + 1 - len(before) + len(before.rstrip(_NAME_BYTES))
    if (
        start < at
        and text[start - 1 : start] == b"\\"
        and (letters := _ESCAPE_LETTERS.match(text, start, at))
    ):
        start = letters.end()
    elif start < at and text[start - 1 : start] in b"[;" and (colour := _COLOUR_REST.match(text, start, at)):
        start = colour.end()
    elif start == at and (spoken := _SPOKEN_KEY.search(text, max(0, at - 8), at)):
        start = spoken.start()
    after = text[at : at + 60]
    return text[start:at] + after[: len(after) - len(after.lstrip(_NAME_BYTES))]


def _in_query(text: bytes, at: int, name: bytes) -> bool:
    window = text[max(0, at - len(name) - 1) : at + len(name)]
    return any(mark + name in window for mark in (b"?", b"&", b";"))


def _is_assigned_secret(
    text: bytes, value: Value, holds: Holds, form: str | None, *, shell: bool, tight: bool
) -> bool:
    if value.quoted or form in ("tag", "pair", "block"):
        return verdicts.is_secret(value.head, holds, verbatim=True)
    if form == "spaced" and value.head.isalpha() and (value.head.isupper() or len(value.head) < 8):
        return False  # `--password PASSWORD` in a usage line, or `--password flag` in a sentence
    if verdicts.is_secret(value.head, holds, verbatim=shell and not verdicts.is_call(value.head)):
        return True
    # `password: postgres` is YAML, while `password = chosen` and `password: chosen,` are code.
    unspaced = tight or text[value.start - 2 : value.start] == b": "
    return (
        holds is Holds.PASSWORD
        and unspaced
        and verdicts.is_plain_word(value.head)
        and _LINE_END.match(text, value.start + len(value.head)) is not None
    )


def _is_secret_in_passing(value: Value, holds: Holds, name: bytes, *, spaced: bool) -> bool:
    """Only a space or a comma ties the value to the name, so the value must speak for itself."""
    if holds is Holds.PASSWORD and spaced and value.quoted and name.isupper():
        return verdicts.is_secret(value.head, holds, verbatim=True)
    if not spaced and verdicts.is_identifier(value.head):
        return False  # the next item of a list of names
    shortest = 8 if holds is Holds.PASSWORD else 16 if holds is Holds.SECRET else 24
    chosen = holds is Holds.PASSWORD and spaced and verdicts.is_numbered_word(value.head)
    return (chosen or verdicts.looks_random(value.head, shortest)) and verdicts.is_secret(
        value.head, Holds.SECRET if not chosen else holds, verbatim=False
    )


def _json_number(text: bytes, at: int, quote: bytes) -> Sequence[Span]:
    number = _NUMBER.match(text, at)
    return (Span(at, number.end(), "password", quote + MARK + quote),) if number else ()


def _authorization(text: bytes, value: Value) -> Span | None:
    scheme = _SCHEME.match(text, value.start, value.start + 40)
    if scheme is None:
        return None
    if scheme[1]:
        credential = values.read(text, scheme.end())
        if credential is None or not verdicts.is_credential(credential.head):
            return None
    else:
        credential = values.rest_of_line(text, scheme.end())
        if not verdicts.is_literal(credential.head) or not (
            b"=" in credential.head or verdicts.looks_random(credential.head, 12)
        ):
            return None
    return Span(credential.start, credential.end(text), "authorization")


def _cookie(text: bytes, value: Value) -> Span | None:
    cookies = value if value.quoted else values.rest_of_line(text, value.start)
    first = _COOKIE.match(cookies.head)
    if (
        first
        and verdicts.is_literal(first[1])
        and any(len(found) >= 6 for found in _COOKIE.findall(cookies.head))
    ):
        return Span(cookies.start, cookies.end(text), "cookie")
    return None
