"""The cache's course of decisions, on a clock that the test drives."""

import gc

import pytest
import torch

from graphcache import GraphCache, Payback, State, unwatched
from graphcache.collector import collection_paused
from graphcache.host import HostBackend
from graphcache.runtime.lifecycle import TRANSITIONS, Event, after
from graphcache.runtime.weights import Weights
from graphcache.tracing import intercept
from tests.conftest import ROOT
from tests.graphcache.support import Always, Notes, assert_same_bits, captured, guarded, network


@unwatched
class Timed:
    """A function whose eager calls and replays take as long as the test says."""

    def __init__(self, replay_share, **options):
        gc.collect()  # Earlier tests' graphs would count towards the bound.
        self.now, self.replay_share = 0.0, replay_share
        self.backend = HostBackend(lambda: self.now, memory_bytes=100_000)
        self.cache = GraphCache(self.function, backend=self.backend, **options)

    def function(self, x):
        self.now += len(x) * (self.replay_share if self.backend.in_graph else 1) / 1000
        return x + 1

    def states(self, rows, calls):
        found = []
        for _ in range(calls):
            assert self.cache(torch.zeros(rows)).eq(1).all()
            found.append(self.cache.stats()[-1].state)
        return found


def test_two_eager_calls_a_capture_two_timed_replays_then_the_verdict():
    timed = Timed(replay_share=0.25)
    assert timed.states(100, 6) == ["watching"] * 2 + ["trial"] * 3 + ["kept"]
    (stats,) = timed.cache.stats()
    assert (stats.calls, stats.replays, stats.pool_bytes) == (6, 4, 400)
    assert stats.eager_ms == pytest.approx([100, 100])
    assert stats.replay_ms[:2] == pytest.approx([25, 25])
    assert stats.reason == "saves 75.0% of the time for 0.4% of the memory"


def test_after_a_drop_only_quicker_layouts_are_captured():
    timed = Timed(replay_share=1)
    assert timed.states(100, 5)[-1] is State.DROPPED
    assert timed.cache.held_bytes == 0
    assert timed.states(200, 3)[-1] is State.DECLINED
    assert timed.states(50, 3)[-1] is State.TRIAL


def test_total_memory_is_bounded():
    timed = Timed(replay_share=0.1, max_memory_share=0.1)
    for rows in range(900, 910):
        timed.states(rows, 3)
        assert 0 < timed.cache.held_bytes <= 10_000
    assert timed.states(3000, 3)[-1] is State.DROPPED
    assert timed.cache.held_bytes > 0
    timed.cache.clear()
    assert (timed.cache.held_bytes, timed.cache.stats()) == (0, [])


def test_ever_new_shapes_leave_the_bookkeeping_bounded_and_the_graphs_alone():
    timed = Timed(replay_share=0.1)
    timed.states(1, 6)
    for rows in range(2, 600):
        timed.cache(torch.zeros(rows))
    assert len(timed.cache.stats()) == 256
    assert timed.states(1, 1) == [State.KEPT]


@pytest.mark.parametrize(("calls", "graphs"), [(4, 0), (30, 1)])
def test_a_hint_decides_whether_a_capture_pays(calls, graphs):
    timed = Timed(replay_share=0.1, policy=Payback())
    timed.cache.expect(calls)
    timed.states(100, 4)
    assert timed.backend.graphs_captured == graphs


@pytest.mark.parametrize(("calls", "eager_calls"), [(8, 2), (30, 1)])
def test_with_many_calls_to_come_the_second_is_captured(calls, eager_calls):
    timed = Timed(replay_share=0.1, policy=Payback())
    timed.cache.expect(calls)
    assert timed.states(100, eager_calls + 4) == (
        ["watching"] * eager_calls + ["trial"] * 3 + ["kept"]
    )


def test_a_replay_in_which_a_nested_cache_captures_is_not_timed():
    timed = Timed(replay_share=0.1)
    outer = guarded(lambda x: timed.cache(x) + 1, "cpu", backend=timed.backend)
    # Eager, recorded, the piece's second timing, replayed around its capture, replayed.
    for call in (outer, outer, timed.cache, outer, outer):
        call(torch.zeros(100))
    (stats,) = outer.stats()
    assert (stats.replays, stats.replay_ms) == (2, [pytest.approx(10)])


def test_a_replay_in_which_a_nested_cache_is_watched_is_not_timed():
    timed = Timed(replay_share=0.1)
    outer = guarded(lambda x: timed.cache(x) + 1, "cpu", backend=timed.backend)
    for _ in range(2):
        outer(torch.zeros(100))
    timed.cache.clear()  # It has to show again that it writes nothing.
    outer(torch.zeros(100))
    (stats,) = outer.stats()
    assert (stats.replays, stats.replay_ms) == (1, [])


def test_a_nested_cache_inherits_the_hint():
    timed = Timed(replay_share=0.1, policy=Payback())
    outer = GraphCache(lambda x, tag: timed.cache(x), guarded=True, backend=timed.backend)
    outer.expect(30)
    for tag in range(6):  # The outer layout never repeats.
        outer(torch.zeros(100), tag)
    assert {stats.state for stats in outer.stats()} == {State.WATCHING}
    assert timed.cache.stats()[0].state is State.KEPT


@pytest.mark.parametrize(
    ("guarded", "calls", "graphs"), [(True, 30, 1), (True, 3, 0), (True, 0, 0), (False, 30, 0)]
)
def test_a_layout_that_is_known_to_repeat_is_recorded_on_its_first_call(guarded, calls, graphs):
    timed = Timed(replay_share=0.1, policy=Payback(), guarded=guarded)
    timed.cache.expect(calls)
    timed.cache.expect_repeats()
    timed.states(100, 1)
    timed.states(200, 1)  # Nothing was said of this one.
    assert timed.backend.graphs_captured == graphs


def test_a_first_call_that_was_recorded_is_judged_without_its_pieces_cold_start():
    timed, seconds = Timed(replay_share=1), Notes([5.0, 1.0])

    def slow_at_first(x):
        timed.now += seconds.next()
        return x + 1

    piece = GraphCache(slow_at_first, policy=Payback(), backend=timed.backend)
    outer = GraphCache(lambda x: piece(x) + 1, guarded=True, backend=timed.backend)
    outer.expect(5)
    outer.expect_repeats()
    assert [outer(torch.zeros(1000)).unique().item() for _ in range(2)] == [2, 2]
    (stats,) = outer.stats()
    assert (stats.replays, stats.fastest.pieces_ms) == (1, pytest.approx(1000))
    assert piece.stats()[0].state is State.WATCHING


def test_a_piece_is_watched_on_one_call_alone():
    timed, watched = Timed(replay_share=0.1), Notes()

    def step(x):
        watched.append(intercept._active.handler is not None)
        return timed.function(x)

    piece = GraphCache(step, backend=timed.backend)
    outer = guarded(lambda x: piece(x) + 1, "cpu", backend=timed.backend)
    for _ in range(4):  # Eager, recorded, and replayed around the piece's timing and capture.
        outer(torch.zeros(100))
    assert (watched, piece.stats()[0].replays) == ([False, True, False, False], 1)


def test_a_piece_is_not_judged_on_a_call_that_its_watch_slowed():
    timed, cold = Timed(replay_share=1), Notes([5.0])

    def step(x):
        timed.now += cold.next(0.0) + (intercept._active.handler is not None)
        return timed.function(x)

    piece = GraphCache(step, backend=timed.backend)
    outer = guarded(lambda x: piece(x) + 1, "cpu", backend=timed.backend)
    for _ in range(6):
        outer(torch.zeros(100))
    (stats,) = piece.stats()
    assert (stats.eager_ms, stats.state) == (pytest.approx([5100, 100]), State.DROPPED)


def test_an_eager_layout_seldom_checks_the_weights_but_its_capture_has_the_new_ones(monkeypatch):
    model, x = network("cpu"), torch.ones(2, 64)
    cache = GraphCache(model, policy=Payback(max_loss=0), backend=HostBackend())
    captured(cache, x)
    checks, refresh = [], Weights.refresh
    monkeypatch.setattr(Weights, "refresh", lambda self: checks.append(self) or refresh(self))
    captured(cache, x)
    assert not checks
    model[0].weight = torch.nn.Parameter(torch.randn(64, 64))
    monkeypatch.setattr(Payback, "consider", Always.consider)
    assert captured(cache, x).replays == 2
    assert_same_bits(model(x), cache.__wrapped__(x))


@pytest.mark.parametrize("enabled", [False, True])
def test_garbage_collection_rests_until_the_last_of_overlapping_pauses_ends(enabled):
    (gc.enable if enabled else gc.disable)()
    first, second = collection_paused(), collection_paused()
    try:
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        assert not gc.isenabled()
        second.__exit__(None, None, None)
        assert gc.isenabled() == enabled
    finally:
        gc.enable()


def test_a_recording_is_charged_on_the_backends_clock():
    timed = Timed(replay_share=0.1, guarded=True, policy=Always())
    slowdown = Notes([1, 3])
    function = timed.function
    timed.cache = guarded(
        lambda x: function(x.repeat(slowdown.next()))[:100], "cpu", backend=timed.backend
    )
    timed.states(100, 3)
    assert timed.cache.stats()[0].capture_ms == pytest.approx(200)


def test_a_function_that_skips_a_read_when_captured_is_recorded_instead(monkeypatch):
    backend, paths = HostBackend(), Notes()
    monkeypatch.setattr(torch.cuda.graphs, "_cuda_isCurrentStreamCapturing", backend.is_capturing)

    def function(x):
        general = torch.cuda.is_current_stream_capturing() or not x.all()
        paths.append(general)
        return x * x.sign() if general else x + 0

    cache = GraphCache(function, policy=Always(), backend=backend)
    stats = captured(cache, torch.ones(3))
    assert (stats.guarded, stats.replays, paths) == (True, 1, [False, False])
    assert cache(torch.tensor([-1.0, 0.0, 1.0])).tolist() == [1, 0, 1]


class Lagging(HostBackend):
    """A device that takes a second over each call."""

    def stopwatch(self, device):
        made = super().stopwatch(device)
        made.device_ms = lambda: 1000.0
        return made


def test_once_a_call_is_compute_bound_the_rest_of_its_group_is_not_even_keyed():
    cache = GraphCache(torch.sin, guarded=True, backend=Lagging(lambda: 0.0))
    for group, calls_left in [("large", 9 - i) for i in range(6)] + [("other", 9)]:
        cache.expect(calls_left, group)
        cache(torch.zeros(3))
    (stats,) = cache.stats()
    assert (stats.state, stats.calls) == (State.DECLINED, 4)
    assert cache.bypassed == {"an earlier call of its group was compute-bound": 3}


def test_the_docs_show_the_table_of_states():
    page = (ROOT / "docs" / "graphcache.md").read_text()
    for event, (sources, target) in TRANSITIONS.items():
        assert f"| {', '.join(sources)} | {event.capitalize()} | {target} |" in page
    with pytest.raises(AssertionError, match="KEEP cannot happen"):
        after(State.DROPPED, Event.KEEP)
