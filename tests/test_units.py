import pytest

from jaxsim import JaxsimError
from jaxsim.units import parse_bandwidth, parse_time


@pytest.mark.parametrize(
    "text",
    ["400Gbps", "400 Gb/s", "400gbps", "400 Gbit/s", "0.4Tbps", "4e5Mbps", "50GB/s", "50 GBps"],
)
def test_one_bandwidth_in_many_spellings(text):
    assert parse_bandwidth(text) == 50e9


def test_binary_prefixes():
    assert parse_bandwidth("1GiB/s") == 2**30


@pytest.mark.parametrize(
    "text",
    ["400", "400G", "400GB", "400GBPS", "50gb/s", "12,5GB/s", "-1Gbps", "infGbps", "1e999Gbps", ""],
)
def test_an_ambiguous_or_impossible_bandwidth_is_refused(text):
    with pytest.raises(JaxsimError, match=r"100Gbps|decimal point"):
        parse_bandwidth(text)


@pytest.mark.parametrize("text", ["1us", "1 µs", "1μs", "1000ns", "0.001ms", "1e-6s", "1US"])
def test_one_time_in_many_spellings(text):
    assert parse_time(text) == pytest.approx(1e-6, rel=1e-15)
