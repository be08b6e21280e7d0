"""Transcript text as HTML. It is hostile: raw HTML stays text, and nothing is loaded on its word."""

import re
from collections.abc import Sequence
from functools import cache
from html import unescape
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup, escape
from pygments import highlight
from pygments.formatters import HtmlFormatter
from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name

from seshmagic.hub.derive.words import Folded
from seshmagic.hub.read.search.matching import Term
from seshmagic.protocol.units import SPELLED_CONTROLS

_LINKABLE = re.compile(r"https?://[^/\\]", re.IGNORECASE)
_TAG = re.compile(r"(<[^>]*>)")
_DIRECTION_MARK = re.compile(r"[\u202a-\u202e\u2066-\u2069]")
_COLOURS = re.compile(r"\x1b\[[0-9;?]{0,40}[A-Za-z]")
# A lexer's time can grow faster than its input, so only common ones run, and only on short code.
_LANGUAGES = frozenset({
    "bash", "c", "cpp", "css", "diff", "go", "html", "java", "javascript", "js", "json", "jsx", "py",
    "python", "rust", "sh", "shell", "sql", "toml", "ts", "tsx", "typescript", "yaml",
})  # fmt: skip
_HIGHLIGHTED_CHARACTERS, _HIGHLIGHTED_LINE = 4000, 240
_MAX_CELLS, _MAX_NESTING = 8000, 20
_FORMATTER = HtmlFormatter(nowrap=True, classprefix="h-")


def prose(text: str) -> Markup:
    """As it was typed, if Markdown would hide deeply nested text, or pad short rows into a vast table."""
    text = terminal_text(text)
    lines = text.split("\n")
    if len(lines) * max(line.count("|") for line in lines) <= _MAX_CELLS:
        tokens = _MARKDOWN.parse(text)
        if all(token.level < _MAX_NESTING - 1 for token in tokens):
            return Markup(_MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}))
    return Markup("<pre>{}</pre>").format(text)


def marked(markup: Markup, terms: Sequence[Term]) -> Markup:
    """Our own markup, with a `mark` around each occurrence of a term in its text."""
    if not terms:
        return markup
    pieces = _TAG.split(str(markup))
    pieces[::2] = (_mark(Folded(unescape(text)), terms) for text in pieces[::2])
    return Markup("".join(pieces))


def _mark(folded: Folded, terms: Sequence[Term]) -> str:
    pieces, position, text = [], 0, folded.text
    for low, high in sorted(span for term in terms for span in term.spans(folded)):
        if low >= position:
            pieces.append(f"{escape(text[position:low])}<mark>{escape(text[low:high])}</mark>")
            position = high
    return "".join([*pieces, escape(text[position:])])


def spelled_directions(page: str) -> str:
    """A browser would obey these marks, and show a command in another order than it ran in.

    Attributes keep them, since a form must send an id back as it is.
    """
    if not _DIRECTION_MARK.search(page):
        return page
    pieces = _TAG.split(page)
    pieces[::2] = (
        _DIRECTION_MARK.sub(lambda mark: SPELLED_CONTROLS[ord(mark[0])], text) for text in pieces[::2]
    )
    return "".join(pieces)


def terminal_text(text: str) -> str:
    """Without colour codes, and without the blank lines around it."""
    return _COLOURS.sub("", text).strip("\r\n")


@cache
def _lexer(language: str) -> Lexer:
    return get_lexer_by_name(language, stripnl=False)


def _highlight(code: str, language: str, _: str) -> str:
    is_short = len(code) <= _HIGHLIGHTED_CHARACTERS and max(map(len, code.split("\n"))) <= _HIGHLIGHTED_LINE
    return highlight(code, _lexer(language), _FORMATTER) if language in _LANGUAGES and is_short else ""


def _image(_: object, tokens: Sequence[Token], index: int, *__: Any) -> str:
    image = tokens[index]
    named = escape(f"{image.content} {str(image.attrs['src'])[:200]}")
    return f'<span class="withheld">image not loaded: {named}</span>'


def _link(_: object, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """Agents mostly link to files on their own machine, which would lead into the dashboard."""
    target = str(tokens[index].attrs["href"])
    if not _LINKABLE.match(target):
        return f'<a title="{escape(target)}">'
    return f'<a href="{escape(target)}" title="{escape(target)}" rel="noreferrer nofollow" target="_blank">'


def _cell(_: object, tokens: Sequence[Token], index: int, *__: Any) -> str:
    """The content-security policy forbids the inline style that would align it."""
    cell = tokens[index]
    return f'<{cell.tag} class="n">' if cell.attrs.get("style") == "text-align:right" else f"<{cell.tag}>"


_MARKDOWN = MarkdownIt(
    "commonmark", {"html": False, "breaks": True, "maxNesting": _MAX_NESTING, "highlight": _highlight}
)
_MARKDOWN.enable(["table", "strikethrough"])
_MARKDOWN.disable("reference")  # A link definition is invisible, so text could hide in one.
for _name, _rule in {"image": _image, "link_open": _link, "th_open": _cell, "td_open": _cell}.items():
    _MARKDOWN.add_render_rule(_name, _rule)
