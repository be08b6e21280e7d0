import random

import pytest

from seshmagic.hub.derive.words import indexed_forms, spaced
from seshmagic.hub.read.search.matching import parse_terms
from seshmagic.protocol.errors import Malformed


def found(query, text):
    """What the index and the check together find of a query that is one term."""
    [term] = parse_terms(query)
    forms = {form for word in spaced(text.encode()).split() for form in indexed_forms(word)}
    if forms.issuperset(term.forms) and (occurrence := term.find(text)):
        folded, low, high = occurrence
        return folded.text[low:high]
    return None


@pytest.mark.parametrize(
    ("query", "text", "occurrence"),
    [
        ("timeout", "A TIMEOUT, again", "TIMEOUT"),
        ("the", "other than the one", "the"),
        ("cafe", "au Café noir", "Café"),
        ("CAFÉ", "au cafe\u0301 noir", "café"),
        ("GRÖSSE", "Straße, größe; maß", "größe"),
        ("ошибка", "—ОШИБКА—", "ОШИБКА"),
        ("λογος", "ΛΌΓΟΣ", "ΛΌΓΟΣ"),
        ("istanbul", "İSTANBUL", "İSTANBUL"),
        ("file", "a \ufb01le", "\ufb01le"),
        ("abc", "ＡＢＣ", "ＡＢＣ"),
        ("हिन्दी", "यह हिन्दी है", "हिन्दी"),
        ("鍵配送", "これは量子鍵配送です", "鍵配送"),
        ("鍵", "これは量子鍵配送です", "鍵"),
        ("오류", "빌드오류가 발생", "오류"),
        ("ภาษา", "พูดภาษาไทย", "ภาษา"),
        ("redis", "重启Redis服务", "Redis"),
        ("重启redis", "请重启Redis服务", "重启Redis"),
        ("🚀", "shipped🚀today", "🚀"),
        ("retry_limit", "max_retry_limit = 3", "retry_limit"),
        ("retry", "max_retry_limit = 3", "retry"),
        ("parsehttpresponse", "parseHTTPResponse()", "parseHTTPResponse"),
        ("http", "parseHTTPResponse()", "HTTP"),
        ("HttpResponse", "parseHTTPResponse()", "HTTPResponse"),
        ("parse_http", "parseHTTPResponse()", "parseHTTP"),
        ("decode", "utf8Decode", "Decode"),
        ("string", "Vec<String>", "String"),
        ("app/main.py", r"C:\src\app\main.py:12", r"app\main.py"),
        ('"connection refused"', "Connection\n  refused!", "Connection\n  refused"),
        ("“a b c”", "a b a b c", "a b c"),
        ("failed", "\x1b[1;31mFAILED\x1b[0m tests", "FAILED"),
        ("x" * 5000, f"a {'x' * 5000} b", "x" * 5000),
    ],
    ids=lambda value: value[:20],
)
def test_a_term_finds_its_occurrence(query, text, occurrence):
    assert found(query, text) == occurrence


@pytest.mark.parametrize(
    ("query", "text"),
    [
        ("time", "a timeout"),
        ('"refused connection"', "connection refused"),
        ('"time out"', "out of time: a timeout"),
        ("app/main.py", "main.py of the app"),
        ("量子鍵", "量子と子鍵"),
        ("하", "한국"),
        ("कि", "का"),
    ],
)
def test_a_term_is_not_found_in_what_only_resembles_it(query, text):
    assert found(query, text) is None


def test_any_stretch_of_whole_words_is_found_as_a_phrase():
    rng = random.Random(1)
    letters = "abzAZ09éÉßẞİıŉǅΣς½²ﬁ\u0301ж雪のｶ한ไ้🚀_-/.—"
    for _ in range(3000):
        words = ["k" + "".join(rng.choices(letters, k=rng.randrange(6))) for _ in range(5)]
        low = rng.randrange(5)
        phrase = " ".join(words[low : low + rng.randint(1, 3)])
        assert found(f'"{phrase}"', " ".join(words)), (phrase, words)


def test_quotes_group_words_even_when_left_open():
    assert [term.words for term in parse_terms('a "b c" A -> "d e')] == [["a"], ["b", "c"], ["d", "e"]]


@pytest.mark.parametrize("query", ["-> ??", '""', " ".join(f"w{n}" for n in range(65))], ids=len)
def test_a_query_that_cannot_be_answered_is_refused(query):
    with pytest.raises(Malformed):
        parse_terms(query)
