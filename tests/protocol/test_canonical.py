import pytest
import rfc8785
from hypothesis import given, settings
from hypothesis import strategies as st

from seshmagic.protocol.canonical import canonical_json
from seshmagic.protocol.errors import Malformed

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**53) + 1, 2**53 - 1)
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
)
VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=12
)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(VALUES)
def test_the_canonical_form_agrees_with_an_independent_implementation(value):
    assert canonical_json(value) == rfc8785.dumps(value)


@pytest.mark.parametrize(
    ("value", "canonical"),
    [
        (1.0, b"1"),
        (-0.0, b"0"),
        (1e-07, b"1e-7"),
        (1e-06, b"0.000001"),
        (1e21, b"1e+21"),
        (10**20, b"100000000000000000000"),
        (2**53 + 1, b"9007199254740992"),
        (12345678901234567890123, b"1.2345678901234568e+22"),
        ({"\U0001f600": 1, "\ufb33": 2}, '{"\U0001f600":1,"\ufb33":2}'.encode()),
    ],
)
def test_numbers_and_keys_are_written_as_ecmascript_does(value, canonical):
    assert canonical_json(value) == canonical


def test_an_integer_beyond_any_double_is_refused():
    with pytest.raises(Malformed):
        canonical_json(10**400)
