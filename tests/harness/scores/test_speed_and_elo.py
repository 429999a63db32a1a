import numpy as np
import pandas as pd
import pytest

from harness.schema import Gates
from harness.scores import elo, estimates, identity, speed
from harness.scores.summary import summarise
from harness.store.loading import load_run
from harness.suites.catalog import catalog
from tests.harness.made_up_run import made_up_run


@pytest.fixture
def published(real_data):
    results = pd.read_csv(real_data / "published" / "lite_results_per_split.csv").assign(repeat=0)
    return results, pd.read_csv(
        real_data / "published" / "lite_leaderboard.csv", index_col="method"
    )


def test_the_published_elo_is_reproduced(published):
    results, expected = published
    ours = elo.leaderboard(results, "RF (default)")["elo"]
    assert len(ours) == 78
    # The published ratings are from a solver that stopped earlier than bencheval's does now.
    assert ours.to_dict() == pytest.approx(expected["elo"].to_dict(), abs=6)
    assert ours.rank().to_dict() == expected["elo"].rank().to_dict()


def test_the_published_time_per_thousand_rows_is_reproduced(published):
    results, expected = published
    test_rows = pd.Series({entry.name: entry.rows / 3 for entry in catalog()})
    ours = {
        m: speed.median_s_per_1k(own, "time_infer_s", test_rows)
        for m, own in results.groupby("method")
    }
    assert ours == pytest.approx(expected["median_time_infer_s_per_1K"].to_dict(), rel=0.002)


def test_a_rounding_error_does_not_part_two_variants(published):
    results, _ = published
    own, pool = (
        results[results.method == "CAT (default)"],
        results[results.method != "CAT (default)"],
    )
    ratings = [
        elo.leaderboard_with(
            own.assign(metric_error=own.metric_error + shift), pool, "RF (default)", "ours"
        ).loc["ours", "elo"]
        for shift in (0, 1e-12)
    ]
    assert ratings[0] == pytest.approx(ratings[1], abs=1)


def test_time_is_a_mean_over_splits_then_a_median_over_datasets():
    splits = pd.DataFrame({"dataset": [*"aaabc"], "time_infer_s": [7, 1, 1, 1, 100]})
    assert (
        speed.median_s_per_1k(splits, "time_infer_s", pd.Series({"a": 500, "b": 1000, "c": 1000}))
        == 6
    )


def eager(count):
    return [("eager", "eager")] * count


def test_a_capture_is_no_noise_and_the_interval_still_holds():
    random = np.random.default_rng(0)
    before, after = np.array([5] + [1.5] * 14), np.array([5, 3, 0.8] + [0.2] * 12)
    events = eager(1) + [("eager", "capture")] * 2 + [("eager", "replay")] * 12
    described = [
        speed.judge(
            speed.speedup(*(t * random.lognormal(0, 0.05, 15) for t in (before, after)), events),
            0.02,
        )
        for _ in range(500)
    ]
    assert {d.verdict for d in described} == {"faster"}
    assert np.mean([d.low < before.sum() / after.sum() < d.high for d in described]) > 0.95


def test_a_replay_before_its_pieces_were_captured_is_no_noise_either():
    random = np.random.default_rng(0)
    before, after = np.array([490] + [83] * 29), np.array([630, 60, 75] + [13] * 27)
    events = [("eager", event) for event in ["capture", "replay", "capture"] + ["replay"] * 27]
    estimate = speed.speedup(*(t * random.lognormal(0, 0.03, 30) for t in (before, after)), events)
    found = speed.judge(estimate)
    assert found.low < before.sum() / after.sum() < found.high < 1.2 * found.low


def test_two_slow_first_calls_do_not_hide_a_plain_gain():
    random = np.random.default_rng(0)
    before, after = np.array([460] + [70] * 29), np.array([450, 72, 115] + [40] * 27)
    events = eager(2) + [("eager", "capture")] + [("eager", "replay")] * 27
    estimate = speed.speedup(*(t * random.lognormal(0, 0.03, 30) for t in (before, after)), events)
    assert (estimate.freedom, speed.judge(estimate, 0.05, 1e-4).verdict) == (27, "faster")


@pytest.mark.parametrize(
    ("gap", "verdict"),
    [
        (1.046, "no clear change"),
        (1 / 1.046, "no clear change"),
        (1.08, "faster"),
        (0.92, "slower"),
    ],
)
def test_the_steady_gap_measured_between_two_equal_processes_is_no_change(gap, verdict):
    times = np.random.default_rng(0).lognormal(0, 0.015, (2, 30))
    estimate = speed.speedup(gap * times[0], times[1], eager(30))
    assert speed.judge(estimate, Gates().noise_margin).verdict == verdict


@pytest.mark.parametrize("splits", [9, 30])
def test_intervals_hold_the_true_speedup_95_times_in_100(splits):
    random = np.random.default_rng(0)

    def measure():
        drift = random.lognormal(0, 0.2, splits)
        return speed.speedup(
            *(drift * random.lognormal(0, 0.1, splits) * s for s in (1.5, 1)), eager(splits)
        )

    for draw in (measure, lambda: estimates.mean([measure() for _ in range(4)])):
        described = [speed.judge(draw()) for _ in range(1000)]
        assert 0.925 < np.mean([d.low < 1.5 < d.high for d in described]) < 0.975


@pytest.mark.parametrize(
    ("candidate", "verdict"),
    [
        ([0.5, 0.51, 0.49], "faster"),
        ([2, 2.1, 1.9], "slower"),
        ([0.99] * 3, "no clear change"),
        ([0.1, 1.5, 0.5], "no clear change"),
        ([0.1], "no clear change"),
    ],
)
def test_verdicts(candidate, verdict):
    estimate = speed.speedup(np.ones(len(candidate)), np.array(candidate), eager(len(candidate)))
    assert speed.judge(estimate, 0.02).verdict == verdict


def test_phases():
    events = ["eager", "capture", "replay", "replay", "replay", "replay"]
    found = speed.phases(np.full(6, 4.0), np.array([5, 8, 2, 2, 2, 2.0]), events)
    assert vars(found) == {
        "first_call": 0.8,
        "steady_state": 2,
        "captured": True,
        "break_even_split": 5,
    }
    assert speed.phases(np.ones(6), np.array([1, 9, 1, 1, 1, 1.0]), events).break_even_split is None


def test_identity_is_about_bits():
    zeros = np.zeros(4, np.float32)
    assert identity.difference(zeros, zeros.copy()) is None
    assert identity.difference(zeros, -zeros) == identity.Difference(values=4, of=4, max_abs=0)
    assert "type" in identity.difference(zeros, zeros.astype(float)).note
    assert "shape" in identity.difference(zeros, zeros[:2]).note
    assert "NaN" in identity.difference(zeros * np.nan, zeros * np.nan).note


def test_the_runners_overhead_is_given_only_if_every_split_recorded_it(tmp_path):
    run = load_run(made_up_run(tmp_path, ["a", "b"], splits=3))
    for result in run.results.values():
        result.wall_s, result.startup_s = 4.0, 1.0
        for row in result.rows:
            row.time_train_s, row.time_infer_s = 0.125, 0.375
    for name, expected in (("a", None), ("b", 1.5)):
        for row in run.results[name].rows:
            row.time_runner_s = 0.625
        assert vars(summarise(run).time) == {
            "total_s": 10,
            "startup_s": 2,
            "fit_and_predict_s": 6,
            "runner_overhead_s": expected,
            "overhead_share": 0.4,
        }
