"""On small clusters the planner's choice of victims is as good as trying every choice."""

from collections import Counter

import pytest

from tests.support.brute_force import Case


def compare(seeds):
    outcomes = {seed: Case(seed).faults() for seed in seeds}
    assert {seed: faults for seed, (faults, _) in outcomes.items() if faults} == {}
    done = Counter(done for _, done in outcomes.values())
    print(dict(done))
    assert len(done) == 4 and min(done.values()) > len(seeds) / 50


def test_no_gang_is_refused_and_nobody_is_evicted_without_need():
    compare(range(100))


@pytest.mark.slow
def test_nor_in_three_thousand_more_cases():
    compare(range(100, 3100))
