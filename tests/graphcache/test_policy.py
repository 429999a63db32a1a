from unittest.mock import Mock

import pytest
import torch

from graphcache import LayoutStats, Payback, State, Trial
from graphcache.policy import is_compute_bound
from graphcache.runtime.entries import Entry
from graphcache.runtime.timings import Timings
from graphcache.stats import CacheStats, Forecast, Timing

DEVICE = 1000
NO_HINT = Forecast(DEVICE, 100)


def layout(*eager_ms, host_ms=None, **fields):
    stats = LayoutStats("test", calls=len(eager_ms), hinted_calls=len(eager_ms), **fields)
    for time in eager_ms:
        stats.add_eager(Timing(time, host_ms or time))
    return stats


def hint(left, seen):
    return Forecast(DEVICE, 100, left, seen)


def test_trial_captures_after_two_timed_calls():
    assert Trial().consider(layout(10), CacheStats(), NO_HINT).state is State.WATCHING
    assert Trial().consider(layout(10, 10), CacheStats(), NO_HINT).state is State.TRIAL


@pytest.mark.parametrize(
    ("replay_ms", "pool_bytes", "state"),
    [
        ([], 100, State.TRIAL),
        ([80], 100, State.TRIAL),
        ([80, 89], 100, State.KEPT),
        ([80, 91], 100, State.DROPPED),
        ([91], 100, State.DROPPED),
        ([80, 80], 210, State.DROPPED),
        ([100, 100], 0, State.DROPPED),
    ],
)
def test_each_replay_must_save_more_of_the_fastest_call_than_it_takes(replay_ms, pool_bytes, state):
    stats = layout(400, 100, replay_ms=replay_ms, pool_bytes=pool_bytes)
    assert Trial().judge(stats, DEVICE).state is state


@pytest.mark.parametrize(
    ("eager_ms", "state"),
    [(60, State.DECLINED), (50, State.DECLINED), (49.7, State.DECLINED), (48, State.TRIAL)],
)
def test_a_drop_rules_out_layouts_that_take_as_long(eager_ms, state):
    ledger = CacheStats(dropped_eager_ms=50)
    assert Trial().consider(layout(eager_ms, 500), ledger, NO_HINT).state is state


def test_failing_guards_drop_a_graph_once_they_cost_more_than_it_saves():
    def judged(failures, replays):
        stats = layout(100, replay_ms=[25, 25], guard_failures=failures, replays=replays)
        return Trial().judge(stats, DEVICE).state

    assert judged(6, 2) is State.KEPT
    assert judged(7, 2) is State.DROPPED
    assert Trial().judge(layout(100, guard_failures=2), DEVICE).state is State.DROPPED


def test_payback_weighs_the_calls_to_come():
    stats = layout(100, guarded=True)
    assert Payback().consider(stats, CacheStats(), hint(4, 1)).state is State.TRIAL
    assert Payback().consider(stats, CacheStats(), hint(1, 1)).state is State.WATCHING


def test_payback_expects_little_of_a_layout_that_seldom_repeats():
    assert (
        Payback().consider(layout(100, guarded=True), CacheStats(), hint(10, 15)).state
        is State.WATCHING
    )


@pytest.mark.parametrize(
    ("policy", "forecast", "host_ms", "state"),
    [
        (Payback(), hint(14, 1), 100, State.TRIAL),
        (Payback(), hint(12, 1), 100, State.WATCHING),
        (Payback(max_loss=0.25), hint(6, 1), 100, State.TRIAL),
        (Payback(max_loss=0.25), hint(5, 1), 100, State.WATCHING),
        (Payback(), hint(99, 1), 40, State.WATCHING),
        (Payback(), NO_HINT, 100, State.WATCHING),
    ],
)
def test_one_timed_call_will_do_if_a_wasted_capture_is_affordable(policy, forecast, host_ms, state):
    ledger = CacheStats(eager_ms=1e6)
    assert policy.consider(layout(100, host_ms=host_ms), ledger, forecast).state is state


def judged_on_a_gpu(eager_ms, capture_ms, replay_ms, is_vetted=True):
    timings, stats = Timings(Payback()), layout(*eager_ms, state=State.TRIAL, pool_bytes=20)
    entry = Entry(stats, torch.device("cuda"), DEVICE)
    entry.graph, entry.is_vetted = Mock(), is_vetted
    timings.charge(entry, capture_ms)
    for _ in range(2):
        timings.add(entry, Mock(device_ms=lambda: replay_ms), None)
    timings.read()
    timings.judge()
    return stats, timings.totals


@pytest.mark.parametrize(("capture_ms", "is_vetted"), [(39, True), (54, False)])
def test_a_cold_first_call_is_not_what_a_graph_is_judged_against(capture_ms, is_vetted):
    stats, ledger = judged_on_a_gpu([300], capture_ms, 6, is_vetted)
    assert (stats.state, stats.eager_ms) == (State.KEPT, pytest.approx([300, 30]))
    assert (ledger.cost_ratio, ledger.saving_ratio) == (None, pytest.approx(0.8))


def test_a_compute_bound_graph_is_dropped_though_a_cold_first_call_hid_that():
    stats, _ = judged_on_a_gpu([300], 39, 80)
    assert (stats.state, stats.saving_ms) == (State.DROPPED, 0)
    assert is_compute_bound(stats.fastest, guarded=False)


@pytest.mark.parametrize("eager_ms", [[36], [300, 36]])
def test_a_warm_timing_is_not_replaced_by_an_estimate(eager_ms):
    stats, ledger = judged_on_a_gpu(eager_ms, 39, 6)
    assert (stats.eager_ms, ledger.cost_ratio) == (eager_ms, pytest.approx(39 / 36))


def test_payback_uses_measured_cost_and_saving():
    stats = layout(100, 100)
    assert Payback().consider(stats, CacheStats(), hint(4, 2)).state is State.TRIAL
    assert Payback().consider(stats, CacheStats(cost_ratio=5), hint(4, 2)).state is State.WATCHING
    assert (
        Payback().consider(stats, CacheStats(saving_ratio=0.1), hint(4, 2)).state is State.WATCHING
    )


def test_without_a_hint_the_loss_is_bounded_even_if_no_graph_is_ever_used():
    ledger, captures = CacheStats(), 0
    for _ in range(200):
        ledger.eager_ms += 300
        if Payback().consider(layout(100, 100), ledger, NO_HINT).state is State.TRIAL:
            ledger.lost_ms += 130
            captures += 1
        assert ledger.lost_ms <= 0.1 * ledger.eager_ms
    assert captures > 10


def test_a_compute_bound_call_is_never_captured():
    state, reason = Payback().consider(layout(900, 900, host_ms=40), CacheStats(), hint(99, 2))
    assert (state, "compute-bound" in reason) == (State.DECLINED, True)


def test_a_compute_bound_piece_holds_back_the_whole_call_and_the_other_pieces():
    timing = Timing(1200, 1200, pieces_ms=1100, pieces_backlog_ms=1000)
    stats = layout(guarded=True)
    stats.add_eager(timing)
    assert Payback().consider(stats, CacheStats(), hint(8, 1)) == (
        State.WATCHING,
        "compute-bound: the device lags 1000 ms behind the host",
    )
    assert "compute-bound" in Payback().hold_pieces(timing)
    assert Payback().hold_pieces(Timing(200, 200, pieces_ms=70, pieces_backlog_ms=5)) is None


def test_a_first_call_spent_almost_wholly_in_pieces_is_timed_again():
    stats = layout(guarded=True)
    stats.add_eager(Timing(1700, 1700, pieces_ms=1550))
    assert Payback().consider(stats, CacheStats(), hint(8, 1)) == (
        State.WATCHING,
        "may be compute-bound",
    )


def test_a_call_too_large_for_the_memory_bound_is_never_captured():
    stats = layout(100, 100, eager_bytes=101)
    assert Payback().consider(stats, CacheStats(), hint(99, 2)).state is State.DECLINED


def test_a_recording_that_mostly_waits_is_not_captured():
    assert "compute-bound" in Payback().judge_recording(layout(100), waited_ms=95)
    assert Payback().judge_recording(layout(100), waited_ms=20) is None


@pytest.mark.parametrize(("own_ms", "captured"), [(67, True), (25, False)])
def test_a_recording_that_is_paid_for_is_used_unless_it_would_save_next_to_nothing(
    own_ms, captured
):
    timing = Timing(204 + own_ms, 204 + own_ms, pieces_ms=204, pieces_backlog_ms=103)
    stats = layout(guarded=True)
    stats.add_eager(timing)
    assert "compute-bound" in Payback().consider(stats, CacheStats(), hint(4, 1)).reason
    assert (Payback().judge_recording(stats, waited_ms=100) is None) == captured


def test_watching_the_pieces_is_part_of_a_recordings_price():
    def state(pieces_ms):
        stats = layout(guarded=True)
        for _ in range(2):
            stats.add_eager(Timing(32 + pieces_ms, 32 + pieces_ms, pieces_ms))
        return Payback().consider(stats, CacheStats(), Forecast(DEVICE, 100, 4)).state

    assert (state(0), state(64)) == (State.TRIAL, State.WATCHING)


@pytest.mark.parametrize(("backlog_ms", "declined"), [(1100, True), (103, False)])
def test_a_first_call_is_judged_without_its_choice_of_kernels(backlog_ms, declined):
    stats, total = LayoutStats("test", guarded=True, calls=1), 60 + 450 + backlog_ms
    stats.add_eager(Timing(total, total, 450 + backlog_ms, backlog_ms))
    assert bool(Payback().judge_recording(stats, waited_ms=backlog_ms)) == declined
