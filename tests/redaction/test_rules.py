import hashlib
import json
import random
import re
from pathlib import Path

import pytest

import seshmagic.redaction
from seshmagic.redaction import PLACEHOLDER, RULES_VERSION, CustomRule, redact, without_login
from tests.redaction import fakes

SHARED = Path(__file__).parents[3] / "shared"
SOURCES = sorted(Path(seshmagic.redaction.__file__).parent.glob("*.py"))

# Append a line for each version. After an edit that cannot change what is found, replace the last.
FINGERPRINTS = {1: "72cbfbbb393a", 2: "91d83e6cb235", 3: "171b821d7582"}


def clean(text):
    return redact(text.encode()).data.decode()


def test_the_rules_do_not_change_without_a_new_version():
    lines = [line.strip() for path in SOURCES for line in path.read_text().splitlines()]
    code = "".join(line for line in lines if not line.startswith("#"))
    assert {RULES_VERSION: hashlib.sha256(code.encode()).hexdigest()[:12]} == dict(
        [max(FINGERPRINTS.items())]
    )


@pytest.mark.parametrize("kind", fakes.TOKENS)
def test_a_token_is_replaced_exactly_and_counted_by_kind(kind):
    rng = random.Random(kind)
    for shape in fakes.TOKENS[kind]:
        token = fakes.fill(shape, rng)
        result = redact(f"line\r\n{token}\r\n".encode())
        assert (result.data, result.counts) == (b"line\r\n[REDACTED]\r\n", {kind: 1}), shape


@pytest.mark.parametrize("spelling", fakes.SPELLINGS)
def test_a_secret_is_found_in_every_place_however_json_spells_it(spelling):
    for _, text, secret in fakes.planted(random.Random(1)):
        assert not fakes.leaks(secret, fakes.through(redact, text, spelling)), text


def test_a_secret_is_found_under_four_levels_of_nesting():
    for _, text, secret in fakes.planted(random.Random(1)):
        left = fakes.through(redact, fakes.record(fakes.record(text)), "nested")
        assert not fakes.leaks(secret, json.loads(json.loads(left)["content"])["content"]), text


@pytest.mark.parametrize("spelling", fakes.SPELLINGS)
def test_only_the_secret_is_replaced(spelling):
    secret = fakes.fill("<a32>", random.Random(1))
    for place in fakes.KEY_PLACES + fakes.PASSWORD_PLACES:
        if "ookie" not in place:
            left = fakes.through(redact, place.replace("§", secret), spelling)
            assert left == place.replace("§", PLACEHOLDER)


@pytest.mark.parametrize("text", fakes.ORDINARY)
def test_ordinary_text_comes_back_as_the_same_object(text):
    for spell, _ in fakes.SPELLINGS.values():
        data = spell(fakes.fill(text, random.Random(1))).encode()
        result = redact(data)
        assert result.data is data
        assert result.counts == {}


@pytest.mark.parametrize(
    ("place", "shape"),
    [
        ("POSTGRES_PASSWORD: §\n", "orchard"),
        ("JWT_SECRET: §\n", "changeme"),
        ("API_KEY=§", "onlylettershere"),
        ("TOKEN=§", "<l9>"),
        ("token=§", "abcdefghijklmnopqrstuvwxyz"),
        ("passphrase: '§'", "correct horse battery staple"),
        ("password = '§'", 'a"b\\c<a6>'),
        ('password = "§"', 'a\\"b, <a6>'),
        ('{"password":"§"}', ",<a8>"),
        ("PASSWORD=§\n", "pa$$wörd&<a6>"),
        ("mongodb+srv://ann:§@db/app", "p@ss:<a6>"),
        ("amqp://ann:§@broker", "a/b+<a20>="),
        ("https://x-access-token:§@example.com/team/repo.git", "<a20>"),
        ("https://§@example.com/team/repo.git", "<h40>"),
        ("http://proxy:80/?to=redis://:§@cache", "<a12>"),
        ("https://hooks.slack.com/services/§", "T<U8>/B<U10>/<a24>"),
        ("https://discord.com/api/webhooks/<d18>/§", "<u68>"),
        ("https://a.webhook.office.com/webhookb2/x/IncomingWebhook/§", "<h32>/<h8>-<h4>-<h4>-<h4>-<h12>"),
        ('{"kty":"EC","x":"<u43>","d":"§"}', "<u43>"),
        ('{"kty": "RSA", "e": "AQAB", "p": "§", "qi": "§"}', "<u171>"),
        ('MNEMONIC="§"\n', "medlar quince " * 5 + "pear plum"),
        ("curl https://example.com \\\n  --user ann:§", "<a12>"),
        ("Authorization: Digest §\n", 'username="ann", uri="/a", response="<h32>"'),
        ("Cookie: §\r\nHost: a", "theme=dark; sid=<a20>"),
        ("Authorization: AWS4-HMAC-SHA256 §\n", "Credential=a/b, Signature=<h64>"),
        ("\x1b[32mAPI_KEY=§\x1b[0m", "<a20>"),
    ],
)
def test_awkward_secrets_are_replaced_whole(place, shape):
    rng = random.Random(1)
    place, secret = fakes.fill(place, rng), fakes.fill(shape, rng)
    for spelling in fakes.SPELLINGS:
        assert fakes.through(redact, place.replace("§", secret), spelling) == place.replace("§", PLACEHOLDER)


TERMINAL_ESCAPES = [
    *["\x1b[01;31m\x1b[K", "\x1b[38:2::255:0:0m", "\x1b(B\x1b[m", "\x1b[?25l", "\x1b7", "\x9b0m"],
    *["\x1b]8;;https://example.com/\x1b\\", "\x1b]0;title\x07", "\\033[1m", "\\x1b[0m", "^[[0m"],
]


@pytest.mark.parametrize("spelling", fakes.SPELLINGS)
def test_a_terminal_escape_hides_nothing_wherever_it_stands(spelling):
    rng = random.Random(spelling)
    for _, text, secret in rng.sample(list(fakes.planted(random.Random(1))), 600):
        escape = rng.choice(TERMINAL_ESCAPES)
        coloured = "".join(c + escape * (c != "\\" and rng.random() < 0.2) for c in text)
        if "\x1b" not in text:
            left = fakes.through(redact, coloured, spelling).replace(escape, "")
            assert not fakes.leaks(secret, left), ascii(coloured)


@pytest.mark.parametrize(
    "place",
    [
        "DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=§\n",
        '\x1b[34;1m"api_key"\x1b[0m\x1b[1;39m: \x1b[0m\x1b[0;32m"§"\x1b[0m\n',
        "tool\x1b[1C--password\x1b[1C§",
        "\x1b]8;;https://ann:§@example.com\x1b\\link\x1b]8;;\x1b\\",
    ],
)
def test_the_escapes_around_a_secret_stay(place):
    secret = fakes.fill("<a20>", random.Random(1))
    for spelling in fakes.SPELLINGS:
        assert fakes.through(redact, place.replace("§", secret), spelling) == place.replace("§", PLACEHOLDER)


def test_a_colour_hides_nothing_from_a_custom_rule():
    data = fakes.record("a \x1b[31mmedlar\x1b[0m-quince b").encode()
    assert redact(data, (CustomRule("medlar-quince"),)).data.decode() == fakes.record(
        "a \x1b[31m[REDACTED] b"
    )


@pytest.mark.parametrize(
    ("remote", "expected"),
    [
        ("https://ann:p@ss@example.com/a/b.git", "https://example.com/a/b.git"),
        ("https://ann:a/b@example.com/a/b.git", "https://example.com/a/b.git"),
        ("https://token@example.com:8443/a/b", "https://example.com:8443/a/b"),
        ("https://ann:[REDACTED]@example.com/a", "https://example.com/a"),
        ("ssh://git:pw@example.com:22/a", "ssh://git@example.com:22/a"),
        *[
            (same, same)
            for same in ("git@example.com:a/b.git", "https://example.com:8443/@a/b", "/srv/a@b", "")
        ],
    ],
)
def test_a_remote_loses_its_login(remote, expected):
    assert without_login(remote) == expected


def test_a_numeric_password_becomes_a_string():
    assert clean('{"password": 12345678}') == '{"password": "[REDACTED]"}'
    assert fakes.through(redact, '{"password":12345678}', "nested") == '{"password":"[REDACTED]"}'


def test_a_private_key_counts_once_and_keeps_its_neighbours():
    lines = fakes.pem_lines(random.Random(1))
    text = "\n".join(["before", *lines, "after"])
    assert fakes.through(redact, text, "json") == "before\n[REDACTED]\nafter"
    assert clean(text).split("\n") == ["before", *[PLACEHOLDER] * len(lines), "after"]
    assert redact(text.encode()).counts == {"private_key": 1}


@pytest.mark.parametrize("spelling", ["plain", "json", "nested"])
def test_a_private_key_cut_short_is_redacted_to_the_end(spelling):
    lines = fakes.pem_lines(random.Random(1), size=300)
    text = fakes.SPELLINGS[spelling][0]("\n".join(lines))
    body = text.index(lines[1])
    for cut in range(body + 1, text.index(lines[-1])):
        assert re.search(r"\[REDACTED\][\\n\n]*\Z", clean(text[:cut])), cut


def test_a_private_key_without_an_end_spares_the_next_record():
    key = fakes.record("\n".join(fakes.pem_lines(random.Random(1))[:5]))
    assert (
        clean(f"{key}\n{fakes.record('next')}\n") == f"{fakes.record(PLACEHOLDER)}\n{fakes.record('next')}\n"
    )


def test_an_untidy_file_keeps_every_other_byte():
    token = fakes.fill("smg_<a43>", random.Random(1))
    text = '\ufeff{"a" : "\\u00e9\\ud83d \\/ §", "n":1.0}\r\n\r\nnot json " § \\\n{"b":"\\u0000 §'
    assert clean(text.replace("§", token)) == text.replace("§", PLACEHOLDER)


def test_a_secret_that_two_rules_find_counts_once():
    assert redact(fakes.fill("GH_TOKEN=ghp_<a36>", random.Random(1)).encode()).counts == {"github": 1}


def test_no_pattern_trips_over_early_releases_of_python():
    # `(?:...)*+` can end in the wrong place before 3.11.5, and Debian 12 has 3.11.2.
    for path in SOURCES:
        code = "".join(line for line in path.read_text().splitlines() if not line.startswith("#"))
        assert not re.search(r"\(\?:(?:\\.|\[(?:\\.|[^]\\])*\]|[^()\\\[])*\)[*+]\+", code), path.name


@pytest.mark.skipif(not (SHARED / "samples").is_dir(), reason="the public samples are not here")
def test_real_transcripts_come_back_unchanged():
    paths = list((SHARED / "samples").rglob("*.json*"))
    assert paths
    assert [path.name for path in paths if redact(path.read_bytes()).counts] == []


def test_tool_output_stored_twice_is_redacted_twice():
    key, value = fakes.fill("AKIA<U16> notReal<l16>", random.Random(1)).split()
    output = 'export "API_KEY={}"\nregion medlar\n{}\nend of file'

    def line(*secrets):
        return json.dumps({"content": output.format(*secrets), "stdout": output.format(*secrets)}).encode()

    result = redact(line(value, key))
    assert result.data == line(PLACEHOLDER, PLACEHOLDER)
    assert result.counts == {"assignment": 2, "aws": 2}


def test_a_quoted_field_is_replaced_whole_with_its_commas_and_quotes():
    table = '"user","password"\n"jo","{}"\n'
    for spelling in fakes.SPELLINGS:
        assert fakes.through(redact, table.format('Xk3,9f""jq$2L'), spelling) == table.format(PLACEHOLDER)


@pytest.mark.parametrize("name", ["DB_PASSWORD", "DB_SENHA"])
def test_a_password_may_start_with_an_equals_sign(name):
    assert clean(f"{name}==um1e5@BnAy3#GwK0hP2\n") == f"{name}={PLACEHOLDER}\n"
