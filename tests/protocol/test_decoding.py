import msgspec
import pytest

from seshmagic.protocol.decoding import decode, split_batch
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.inventory import Ref

REF = '"kind":"platform","source_instance_id":"a","local_id":"b"'


@pytest.mark.parametrize(
    "document",
    [
        '{"a":1,"a":1}',
        '{"a": {"b": 1, "\\u0062": 2}}',
        '[{"a":"x:y","a":"x:y"}]',
        '{"a":1,"a":2,"b":"\\u003a"}',
    ],
)
def test_a_duplicate_key_is_refused_however_it_is_spelt(document):
    with pytest.raises(Malformed, match="duplicate key"):
        decode(document.encode(), object)


def test_an_absent_optional_field_does_not_hide_a_duplicate_key():
    with pytest.raises(Malformed, match="duplicate key"):
        decode(f'{{{REF},"local_id":"c"}}'.encode(), Ref)


@pytest.mark.parametrize("document", ['{"a": "\\u003a", "b": "x:y"}', '{ "a" : [ {"a" : 1}, {"a" : 1} ] }'])
def test_colons_in_text_and_equal_keys_of_different_objects_are_fine(document):
    assert decode(document.encode(), object) == msgspec.json.decode(document)


@pytest.mark.parametrize(
    ("document", "message"),
    [
        (
            '{"kind":"hunter2 - at `$","source_instance_id":"a","local_id":"b"}',
            "Not an allowed value - at `$.kind`",
        ),
        (f'{{{REF},"hunter2` x":1}}', "Object contains an unknown field"),
        (f'{{{REF},"colour":1}}', "Object contains unknown field `colour`"),
        (
            '{"kind":"platform","source_instance_id":"a","local_id":"hunter2\\u0000"}',
            "Expected `str` that is not blank and has no NUL - at `$.local_id`",
        ),
    ],
)
def test_an_error_names_the_field_and_quotes_no_content(document, message):
    with pytest.raises(Malformed) as refused:
        decode(document.encode(), Ref)
    assert str(refused.value) == message


def test_a_lone_surrogate_spoils_only_its_own_item():
    good, bad = split_batch(rb'{"items":["\ud83d\ude00 \\ud800","\ud800"]}', "items", 10)

    assert decode(bytes(good), str) == "\U0001f600 \\ud800"
    with pytest.raises(Malformed, match="lone surrogate"):
        decode(bytes(bad), str)
