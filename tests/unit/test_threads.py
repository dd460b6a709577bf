"""The local engine's threads."""

import time

import pytest

from lakeloc.threads import map_in_threads


def test_results_come_in_order_and_only_a_few_are_made_ahead():
    started = []

    def slow_when_even(number):
        started.append(number)
        time.sleep(0.01 * (number % 2 == 0))
        return number

    for expected, found in enumerate(map_in_threads(slow_when_even, range(12), 3)):
        assert found == expected and len(started) <= expected + 4
    assert len(started) == 12


def test_an_error_reaches_the_reader_and_stops_the_rest():
    started = []
    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda number: started.append(number) or 1 / number, range(100), 2))
    assert len(started) <= 3
