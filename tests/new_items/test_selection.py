"""Which series are selected as analogs, and from which source."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chronos_dist import forecast
from chronos_dist.new_items.windows import MAX_WINDOWS_PER_GROUP, AnalogWindows
from tests.new_items.support import make_new_items_job, make_series, offset_date, read_means
from tests.support import make_launch_catalog, read_output_table


def test_analogs_are_ranked_by_the_similarity_of_their_early_sales(tmp_path):
    frame = pd.concat([make_launch_catalog(), make_series("slow", 5, 3.0, dept="unknown")])
    job = make_new_items_job(tmp_path, frame=frame)
    summary = forecast(job)
    analogs = read_output_table(job, "analogs").sort_values("analog_rank")
    assert analogs.like_item.str.startswith("tools").tolist() == [True] * 20 + [False] * 20
    assert set(analogs.analog_match) == {""}
    assert "1 of them got analogs from a wider group" in str(summary)


@pytest.mark.parametrize("days_since_end", [0, 3, 100])
def test_successor_inherits_the_level_and_weekly_pattern_of_its_predecessor(days_since_end, tmp_path):
    def compute_units(dates):
        return np.where(dates.day_of_week == 5, 200.0, 100.0)

    dates = pd.date_range(end=offset_date(-days_since_end), periods=200)
    predecessor = pd.DataFrame({"item": "old", "dept": "toys", "date": dates, "units": compute_units(dates)})
    items = [
        {"item": "old", "end": dates[-1]},
        {"item": "successor", "launch": offset_date(3), "replaces": "old"},
        {"item": "unmatched", "dept": "tools", "launch": offset_date(1), "replaces": "unknown"},
    ]
    job = make_new_items_job(tmp_path, items, pd.concat([make_launch_catalog(), predecessor]))
    summary = forecast(job)
    expected = [0, 0, *compute_units(pd.date_range(offset_date(3), offset_date(14)))]
    assert read_means(job).loc["successor"].tolist() == expected
    analogs = read_output_table(job, "analogs").query("item == 'successor'")
    assert analogs[["like_item", "analog_source"]].to_numpy().tolist() == [["old", "predecessor"]]
    assert read_output_table(job, "skipped").set_index("item").reason["old"].startswith("ended")
    assert "1 new series name a predecessor that has no sales" in str(summary)


def test_last_year_is_the_fallback_source_without_launches(tmp_path):
    frame = pd.concat([make_series(f"sled{index}", 500, 1.0) for index in range(9)])
    frame.loc[frame.date.between(offset_date(-364 - 7), offset_date(-364 + 21)), "units"] = 40
    job = make_new_items_job(tmp_path, [{"item": "new", "dept": "toys", "launch": offset_date(1)}], frame)
    forecast(job)
    assert set(read_means(job).loc["new"]) == {40}
    assert set(read_output_table(job, "analogs").analog_source) == {"last_year"}


@given(st.integers(0, 2**32), st.integers(1, 5))
def test_retained_windows_do_not_depend_on_sharding(seed, shard_count):
    def keep_latest(windows):
        return windows.take(windows.select_latest(None, 45))

    rng = np.random.default_rng(seed)
    window_count = 3 * MAX_WINDOWS_PER_GROUP
    group_ids = np.column_stack([np.ones(window_count), rng.integers(2, 4, window_count)]).astype(np.uint64)
    all_windows = AnalogWindows(
        pa.table({"item": np.arange(window_count)}),
        np.arange(window_count, dtype=np.uint64),
        np.ones(window_count, dtype=int),
        rng.integers(0, 50, window_count),
        group_ids,
        np.zeros(window_count),
    )
    shard_indices = np.array_split(rng.permutation(window_count), shard_count)
    shards = [keep_latest(all_windows.take(indices)) for indices in shard_indices]
    expected = keep_latest(all_windows)
    assert sorted(keep_latest(AnalogWindows.concatenate(shards)).ids) == sorted(expected.ids)
    assert 2 * MAX_WINDOWS_PER_GROUP <= len(expected) < window_count
