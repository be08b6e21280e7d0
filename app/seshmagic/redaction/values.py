r"""Where a value ends, and whether it is a secret rather than code, a reference or a blank to fill in.

A value never ends in a backslash, and never holds a double quote that could close a JSON string.
That is what keeps JSON valid at every depth without parsing it.
"""

import re
from functools import cache
from typing import NamedTuple

from seshmagic.redaction.escapes import BETWEEN_STRINGS, QUOTE
from seshmagic.redaction.names import Holds
from seshmagic.redaction.spans import MARK

# A verdict rests on this much of a value, so that a line cut short gets the same one.
_JUDGED_BYTES = 256

_OPENING = re.compile(rb"(?:[bru]|\[)?(" + QUOTE + rb")")
_INNER_QUOTE = rb'\\*+"(?=[^\s,:\]}\\"])'
_ESCAPED = rb'\\++(?!u00[01])[^\s"\\nrt]'
_BARE = re.compile(
    rb"""(?:[^\x00-\x20"'`\\&;,<]++|[&;,](?![\w.-]{1,40}=|[&\s\\"]|\Z)|<(?!/)|""" + _ESCAPED + rb")*+"
)
_LINE = re.compile(
    rb"""(?:[^\x00-\x1f"'`\\]++|(?<==)\\*+"[\w./+=:-]++\\*+"(?=;|, \w)|""" + _ESCAPED + rb")*+"
)

_NOT_LITERAL = re.compile(
    rb"""
      \$(?:[{(]|[A-Za-z_][A-Za-z_]*+[0-9]?(?:\Z|[/.:\[ -])|[A-Z_][A-Z0-9_]*\Z|[0-9]\Z)  # shell and PHP variables
    | .*(?:\$\{[A-Za-z_]|\{\{[ .A-Za-z]|\$\([a-z]{2,}\ |\{[a-z_.]+(?:!r)?\})            # templates
    | \#?\{[\w .\[\]()'"\\:]*(?:\}|\Z) | <[\w .:/|-]*(?:>|\Z) | <[%?] | \[[A-Za-z _.-]*(?:\]|\Z)
    | %(?:[sdrvq]\Z|\([a-z_]+\)|[A-Za-z_]+%) | :[a-z_]+\Z | @[a-z_]+\Z | !(?:Ref|Sub|vault|secret)\b
    | (?:~|\.{1,2})?/(?:[a-z._-][\w.-]*|Users)(?:/[\w. -]*)+\Z | /[a-z]+\Z | [~.]/ | [A-Z]:\\   # paths
    | [\w./-]+\.(?:pem|key|json|txt|ya?ml|p12|pfx|crt|env|py|[jt]s)\Z
    | [a-z][a-z0-9+]*:// | arn:aws | -----BEGIN | --?[a-z][a-z-]*\Z
    | (?:process\.env|import\.meta|os\.environ|env[.:(]|secrets\.|var\.|pk_(?:live|test)_)
    | .*(?:\.\.\.|\xe2\x80\xa6|\*\*\*|\xe2\x80\xa2|(?i:xxxxx))                           # shortened or masked
    | (?i:(?:[a-z]+[_-])?(?:your|insert|replace|enter|paste)(?:[ _-][a-z_ -]*)\Z)
    """,
    re.VERBOSE | re.DOTALL,
)
_KEYWORDS = re.compile(
    rb"(?i:true|false|null|none|nil|undefined|required|optional|string|number|boolean|object|bytes|unknown"
    rb"|text|varchar|integer|hidden|masked|redacted|placeholder|empty|unset|missing|invalid|expired|default"
    rb"|enabled|disabled|include|omit|same-origin|inherit|write|read|await|async|return|lambda|function"
    rb"|value|self|this|(?:new|old|current|confirm)?[_-]?pass(?:word|wd|phrase)|token|(?:api|secret)?[_-]?key)"
)
_VARIABLE_NAME = re.compile(rb"[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+")
_SPEAKS_OF_SECRETS = re.compile(rb"(?i)pass|pwd|secret|token|key|credential|auth")
_WORDS = re.compile(
    rb"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+(?![a-z])|[_./: -]|(?<![A-Za-z0-9])[a-z](?![A-Za-z0-9]))++"
)
_NUMBERED_WORDS = re.compile(rb"(?:[A-Z]?[a-z]{3,}+[0-9]{0,3}+|[A-Z]{2,}+[0-9]{0,3}+|[_./:-]|v[0-9])++")
_NUMBERED_WORD = re.compile(rb"[A-Za-z]{4,}[0-9]+[!@#$%*]*")
_EXPRESSION = re.compile(
    rb"[-*&!(\[{]*+(?:[A-Za-z_]\w*+(?:\.|\?\.|!\.|->|::))*+"
    rb"(?:[a-z_]++(?:[A-Z][a-z]++|[A-Z]{2,4}+|[0-9]{1,3}+|_[a-z]*+)*+|(?:[A-Z][a-z]++)++|[A-Z_]++)"
    rb"(?:[(\[](?:[\w.*,=()\[\]:%+-]*\Z)|<[A-Za-z]\w*+[>,\[<]|[!?]?[)\]},;:]|\|[a-z]+\Z)"
)
_ATTRIBUTE = re.compile(rb"[*&!]?[A-Za-z_]\w*+(?:(?:\.|\?\.|->|::)[A-Za-z_]\w*+)++[!?]?")
_CONCATENATION = re.compile(rb"\s|[,+.%);\]}].*(?:\s|[+(,.]\Z)|\)[,;:.)]*\Z|\.[a-z]+\(")
_TOKEN = re.compile(rb"[\w+/=.~:|%$!@#*^&-]+")
_LETTER = re.compile(rb"[A-Za-z]")


class Value(NamedTuple):
    start: int
    head: bytes
    """As much of the value as a verdict may rest on."""
    quoted: bool
    extent: re.Pattern[bytes]

    def end(self, text: bytes) -> int:
        return self.start + len(_take(self.extent, text, self.start, len(text)))


def read(text: bytes, at: int) -> Value | None:
    """The quoted or bare value that starts here."""
    opening = _OPENING.match(text, at)
    if opening is None:
        return _value(_BARE, text, at, quoted=False)
    value = _value(_quoted(opening[1]), text, opening.end(), quoted=True)
    # The quote may be closing the string that the name was in.
    if _CONCATENATION.match(value.head) or (value.head[:1] in b",:]}" and is_between_strings(value.head)):
        return None
    return value


def rest_of_line(text: bytes, at: int) -> Value:
    return _value(_LINE, text, at, quoted=False)


def is_between_strings(head: bytes) -> bool:
    # The head may stop in the middle of `true`, `false` or `null`.
    return BETWEEN_STRINGS.fullmatch(head[:-5].rstrip(b"-truefalsn") if len(head) > 200 else head) is not None


def is_literal(head: bytes) -> bool:
    return bool(head) and MARK[:-1] not in head and not _NOT_LITERAL.match(head)


def looks_random(head: bytes, shortest: int) -> bool:
    return (
        len(head) >= shortest
        and _TOKEN.fullmatch(head) is not None
        and _LETTER.search(head) is not None
        and not _WORDS.fullmatch(head)
        and not _NUMBERED_WORDS.fullmatch(head)
    )


def is_secret(head: bytes, holds: Holds, *, verbatim: bool) -> bool:
    """`verbatim` says that the value cannot be a variable: it is quoted, or in a shell's syntax."""
    if len(head) < 4 or not is_literal(head) or _KEYWORDS.fullmatch(head):
        return False
    if not verbatim and _is_code(head):
        return False
    if holds not in (Holds.PASSWORD, Holds.SECRET):
        return looks_random(head, 12)
    if _VARIABLE_NAME.fullmatch(head) and _SPEAKS_OF_SECRETS.search(head):
        return False
    if b" " in head:
        # A passphrase, unless it reads like a label or a message.
        return holds is Holds.PASSWORD and not _is_message(head)
    if holds is Holds.SECRET and len(head) < (6 if verbatim else 8):
        return False
    return verbatim or (len(head) >= 6 and head.isascii() and not _WORDS.fullmatch(head))


def is_plain_word(head: bytes) -> bool:
    """Whether a bare word could be a chosen password, rather than a type or a variable."""
    named = _KEYWORDS.fullmatch(head) or (_SPEAKS_OF_SECRETS.search(head) and b"secret" not in head)
    return len(head) >= 6 and head.replace(b"-", b"").isalpha() and head.islower() and not named


def is_numbered_word(head: bytes) -> bool:
    return _NUMBERED_WORD.fullmatch(head) is not None


def is_credential(head: bytes) -> bool:
    """Whether this is a secret, after a scheme such as `Bearer`."""
    worded = _WORDS.fullmatch(head) and (len(head) < 16 or b"_" in head or b" " in head)
    return not worded and is_secret(head, Holds.SECRET, verbatim=True)


def is_call(head: bytes) -> bool:
    return _EXPRESSION.match(head) is not None


def _is_code(head: bytes) -> bool:
    if is_call(head):
        return True
    name = (
        _ATTRIBUTE.fullmatch(head)
        or b"_" in head
        or _SPEAKS_OF_SECRETS.search(head[1:])
        and head[:1].islower()
    )
    return bool(name) and _NUMBERED_WORDS.fullmatch(head.lstrip(b"*&!")) is not None and _is_name(head)


def _is_name(head: bytes) -> bool:
    return b"." in head or not head[-2:].isdigit() or head.endswith((b"64", b"256"))


def _is_message(head: bytes) -> bool:
    return (
        bool(_SPEAKS_OF_SECRETS.search(head))
        or not head.isascii()
        or (head[:1].isupper() and not _has_digit(head))
    )


def _has_digit(head: bytes) -> bool:
    return len(head.translate(None, b"0123456789")) < len(head)


def _value(extent: re.Pattern[bytes], text: bytes, at: int, *, quoted: bool) -> Value:
    return Value(at, _take(extent, text, at, at + _JUDGED_BYTES), quoted, extent)


def _take(extent: re.Pattern[bytes], text: bytes, start: int, limit: int) -> bytes:
    match = extent.match(text, start, limit)
    value = match[0] if match else b""
    return value.rstrip(b")]},;.:\\ ") if extent in (_BARE, _LINE) else value


@cache
def _quoted(quote: bytes) -> re.Pattern[bytes]:
    if not quote.endswith(b'"'):
        return re.compile(rb'(?:[^\r\n"\\%b]++|%b|\\++[^\r\n"\\nr])*+' % (quote, _INNER_QUOTE))
    # Inside a string whose quotes take n - 1 backslashes, each backslash of the text takes 2n.
    n = len(quote)
    deeper_quote = rb'(?:\\{%d})*+\\{%d}"' % (2 * n, 2 * n - 1)
    return re.compile(rb'(?:[^\r\n"\\]++|%b|(?:\\{%d})++[nr]|\\++[^\r\n"\\nr])*+' % (deeper_quote, n))
