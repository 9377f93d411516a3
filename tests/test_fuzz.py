"""The first cases of the fuzzer. `tools/fuzz.py` goes on for as long as it is told to."""

import pytest

from tools.fuzz import fuzz

pytestmark = pytest.mark.slow

SEEDS = {
    "tables": [*range(100), 308, 335, 2335, 9404],
    "models": [*range(400), 104807, 105314, 5008460],
}


@pytest.mark.parametrize("kind", SEEDS)
def test_each_input_ends_in_a_result_or_a_clear_error(kind, tmp_path):
    assert fuzz(kind, iter(SEEDS[kind]), tmp_path).keys() == {"result", "refused"}
