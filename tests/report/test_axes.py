from itertools import accumulate, pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from relevo.schemas.comparison import Interval
from relevo.sim.report.axis import TimeAxis
from relevo.sim.report.comparison import Scale, figure


def test_a_nights_pause_leaves_one_second_calls_readable():
    axis = TimeAxis([1, 2, 50_402, 50_403], [1, 1, 1])
    assert [fold.seconds for fold in axis.folds] == [50_400]
    assert axis.place(1) == pytest.approx(axis.place(50_403) - axis.place(50_402))
    assert 0.1 < axis.place(1) < axis.folds[0].width
    assert "14h" in [tick.label for tick in axis.ticks()]


def test_calls_of_like_length_are_drawn_to_scale():
    axis = TimeAxis([4, 8, 30, 40], [4, 4, 22, 10])
    assert not axis.folds and axis.place(10) == 0.25


@given(st.lists(st.sampled_from([0, 1e-6, 0.25, 1, 7, 300, 50_400, 3e9]), max_size=150))
def test_time_runs_left_to_right_and_labels_keep_apart(gaps):
    moments = list(accumulate(gaps, initial=0))
    axis = TimeAxis(moments, gaps[::2])
    places = [axis.place(t) for t in moments]
    assert places == sorted(places) and places[0] == 0 and places[-1] <= 1
    assert all(b.x - a.x >= 0.07 for a, b in pairwise(axis.ticks()))


@given(st.lists(st.floats(-1e15, 1e15), min_size=1), st.sampled_from(["number", "seconds"]), st.booleans())
def test_a_scale_holds_its_values_with_few_ticks(values, unit, from_zero):
    scale = Scale([Interval(mean=value, low=None, high=None) for value in values], unit, from_zero=from_zero)
    assert 2 <= len(scale.ticks) <= 6
    assert all(-1e-6 <= scale.place(value) <= 1 + 1e-6 for value in values)


def test_figures_read_in_their_unit():
    assert [figure(0.925, "share"), figure(5400, "seconds"), figure(250_199, "number")] == ["92.5%", "1h30m", "250.2k"]
    assert figure(-0.36, "share", signed=True) == "\N{MINUS SIGN}36"
