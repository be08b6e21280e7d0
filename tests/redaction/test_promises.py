"""What holds for any input, tried on seeded soups of the fragments that the rules react to."""

import json
import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from seshmagic.redaction import CustomRule, redact
from tests.redaction import fakes
from tests.support.fuzzing import EFFORT

FRAGMENTS = [
    *["password", "API_KEY", "token", "Cookie:", "Authorization:", "Bearer", "Digest", "value", "--token"],
    *["curl", "-u", "mysql", "-p", "&sig=", "a=bcdefgh", "://u:", "@host"],
    *["u0041", "true", "null", "12345678", "-1.5e10", *"==::,;&@/[]{}<>''`é😀nt"],
    *['"', '"', '\\"', "\\", "\\\\", "\\n", "\n", "\r\n", "\t", " ", " ", "\x1b[0m", "[REDACTED]"],
    *["password=", 'password="', "password='", "password: ", "curl -u a:", "mysql -p", "sshpass -p "],
    *["TOKEN_A=", "secrets", "secrets:[", "?key=", "<a24>", "1e<d24>", "echo ", " | sudo -S", "auth=("],
    *["\x1b", "\x1b]8;;", "\x1b\\", "\x07", "\\e[1m", "\x1b[1C", "pass\x1b[Kword", "^[[m"],
    *[
        "name: password",
        '"value":',
        "value: ",
        "|",
        "  ",
        "password  ",
        "a,password\n",
        "---\n",
        "SecureString",
    ],
    *["sudo -S <<<", "chpasswd", "Passwort", "密码", "senha: ", " ist ", "\N{FULLWIDTH COLON}"],
    *["(", '"d":', "<u43>", "mnemonic="],
    *["curl -u", "--password", "Cookie: a=bcdefgh; b=", "Authorization: Digest a=", "identified by "],
    *[
        "<a12>",
        "<b64>",
        "<b64>\n",
        "<d44>",
        "npm_<a36>",
        "pm_<a36>",
        "AKIA<U16>",
        "<a3>8Q~<u34>",
        "<d10>:AA<u33>",
    ],
    *["-----BEGIN PRIVATE KEY-----", "-----BEGIN PRIVATE KEY-----\n", "-----END PRIVATE KEY-----"],
]
PATTERNS = [r"\d{4,}", r"\S{9}", r"(?s).{7}", r"[^a-z]+", r'"[a-z]+"', r"\\.", "ru|ul", r"\C\C\C", r"[n0]\W"]


def soup(rng):
    return fakes.fill("".join(rng.choices(FRAGMENTS, k=rng.randrange(1, 7))), rng)


def dump(value, rng):
    layout = rng.choice(
        [{}, {"separators": (",", ":")}, {"indent": 1}, {"indent": "\t"}, {"separators": (" ,", " : ")}]
    )
    text = json.dumps(value, ensure_ascii=rng.random() < 0.5, **layout)
    return text.replace("/", "\\/").replace("=", "\\u003d") if rng.random() < 0.2 else text


def document(rng, depth=0):
    def item():
        if depth < 2 and rng.random() < 0.2:
            return document(rng, depth + 1)
        return rng.choice([soup(rng), soup(rng), soup(rng), 12345678, -1.5e30, True, None, [soup(rng), 1234]])

    value = [item() for _ in range(3)] if rng.random() < 0.5 else {soup(rng): item() for _ in range(3)}
    text = dump(value, rng)
    return dump([text], rng) if rng.random() < 0.1 else text


def shape(text):
    """A document's structure, with that of the documents in its strings."""

    def of(value):
        if isinstance(value, list | tuple):
            return [of(item) for item in value]
        return shape(value) if isinstance(value, str) else None

    try:
        value = json.loads(text, object_pairs_hook=lambda pairs: [item for _, item in pairs])
    except ValueError:
        return None
    return of(value) if isinstance(value, list) else None


def covers(after, before):
    if before is None:
        return True
    return after is not None and len(after) == len(before) and all(map(covers, after, before))


def transcript(rng, spelling):
    spell, _ = fakes.SPELLINGS[spelling]
    texts = rng.sample([text for _, text, _ in fakes.planted(rng)][-500:], 40)
    return "".join(spell(text) + rng.choice(["\n", "\r\n"]) for text in texts).encode()


def test_json_keeps_its_structure_at_every_depth():
    rng = random.Random(0)
    changed = 0
    for _ in range(1500 * EFFORT):
        text = document(rng)
        clean = redact(text.encode()).data.decode()
        changed += clean != text
        assert covers(shape(clean), shape(text)), (text, clean)
        assert clean.count("\n") == text.count("\n")
    assert changed > 500


@pytest.mark.parametrize("pattern", PATTERNS)
def test_no_custom_rule_can_break_json(pattern):
    rng = random.Random(pattern)
    rules = (CustomRule(pattern, is_pattern=True),)
    for _ in range(150):
        text = document(rng)
        clean = redact(text.encode(), rules).data.decode()
        assert covers(shape(clean), shape(text)), (text, clean)


def test_a_second_pass_changes_nothing():
    rng = random.Random(0)
    for _ in range(1500 * EFFORT):
        text = document(rng) if rng.random() < 0.5 else soup(rng) + soup(rng)
        clean = redact(text.encode()).data
        assert redact(clean).data is clean, text


def test_later_lines_never_change_earlier_ones():
    rng = random.Random(1)
    for _ in range(600):
        lines = "".join(soup(rng) + "\n" for _ in range(4)).encode().split(b"\n")
        whole = redact(b"\n".join(lines)).data
        for count in range(1, len(lines)):
            assert whole.startswith(redact(b"\n".join(lines[:count]) + b"\n").data), lines


@pytest.mark.parametrize("spelling", ["plain", "json", "nested", "html-safe"])
def test_a_file_cut_anywhere_differs_only_in_its_last_kibibyte(spelling):
    rng = random.Random(spelling)
    spell, _ = fakes.SPELLINGS[spelling]
    long = [fakes.fill(shape, rng) for shape in (fakes.TOKENS["jwt"][1], "token='<a3000>'", "TOKEN=<b3000>")]
    data = transcript(rng, spelling) + "\n".join(map(spell, long)).encode()
    whole = redact(data).data
    for cut in range(0, len(data), 97):
        assert whole.startswith(redact(data[:cut]).data[:-1024]), cut


def test_a_secret_is_found_across_every_window_and_block_edge():
    secret = fakes.fill("<b40>", random.Random(1)) + "/"
    for spelling in ("json", "slashes", "all escaped"):
        line = fakes.SPELLINGS[spelling][0](f"API_KEY={secret}").encode()
        expected = redact(line).data
        for shift in range(0, len(line), 5):
            padding = b" " * ((1 << 20) - shift)
            assert redact(padding + line).data == padding + expected


@pytest.mark.parametrize(
    "unit",
    [
        *[
            "\\",
            '\\"',
            "\\/",
            "\\u005c",
            "token=",
            'password="',
            "password='",
            "password ",
            "Cookie: a=",
            "sk-",
        ],
        *["\x1b[0m", "\x1b]", "\x1b[0mtoken=", "\x1b[0;"],
        *["name: password ", "password  ", "|password", "a,password\n", "密码", "senha a ", "sudo -S <<"],
        *["TOKEN_A", "?key=", "secrets=[ ", "echo a | sudo -S ", "auth=(", "mnemonic=abc "],
        *["eyJ", "://a:", "://a:$b@", "@", "curl ", "Bearer ", "-----BEGIN PRIVATE KEY-----", "ghp_", "A"],
    ],
)
def test_hostile_repetition_finishes(unit):
    # Quadratic work on this much would run into the suite's timeout.
    data = fakes.record("").encode().replace(b'""', b'"%b"' % (json.dumps(unit)[1:-1].encode() * 20_000))
    assert json.loads(redact(data).data)["n"] == 1


def test_threads_do_not_disturb_each_other():
    inputs = [transcript(random.Random(seed), "slashes") * 5 for seed in range(4)] * 4
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(redact, inputs)) == [redact(data) for data in inputs]
