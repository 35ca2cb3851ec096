import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from airflow_provider_cdc.exceptions import ConfigurationError
from airflow_provider_cdc.lsn import Lsn

RAW = bytes.fromhex("0000004A00008CB80001")
lsn_bytes = st.binary(min_size=10, max_size=10)


@pytest.mark.parametrize(
    "spelling",
    [
        RAW,
        bytearray(RAW),
        "0x0000004A00008CB80001",
        "0X0000004a00008cb80001",
        "0000004a00008cb80001",
        "0000004A:00008CB8:0001",
        " 0000004a:00008cb8:0001\n",
        "0000004A:00008CB8:0001\0",
        "'0x0000004A00008CB80001'",
    ],
)
def test_every_spelling_gives_the_same_lsn(spelling):
    assert {Lsn(spelling)} == {Lsn(RAW)}
    assert str(Lsn(spelling)) == "0x0000004A00008CB80001"


@pytest.mark.parametrize("wrong", ["", "0x4A", "74:36024:1", RAW[1:], RAW + b"0", "0x0000004A00008CB8000G", 10, None])
def test_anything_else_is_refused_with_the_forms_that_work(wrong):
    with pytest.raises(ConfigurationError, match="0000004A:00008CB8:0001"):
        Lsn(wrong)


def test_neighbours_carry_across_fields():
    assert Lsn("00000001:FFFFFFFF:FFFF").next() == Lsn("00000002:00000000:0000")
    assert Lsn("00000002:00000000:0000").previous() == Lsn("00000001:FFFFFFFF:FFFF")
    with pytest.raises(ConfigurationError, match="no LSN beyond"):
        Lsn(bytes(10)).previous()


@given(lsn_bytes, lsn_bytes)
def test_order_is_that_of_unsigned_bytes_and_survives_text(a, b):
    assert (Lsn(a) < Lsn(b)) == (a < b) == (str(Lsn(a)) < str(Lsn(b)))
    assert Lsn(str(Lsn(a))) == pickle.loads(pickle.dumps(Lsn(a))) == Lsn(a)
