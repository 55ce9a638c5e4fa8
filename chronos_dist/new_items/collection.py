"""The passes before the shard stages that find the new series and collect their candidate analogs into one file."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from chronos_dist.config import Job
from chronos_dist.config.new_items import NewItemSettings
from chronos_dist.engines.protocol import Engine
from chronos_dist.ingestion.file_staging import StagedFiles
from chronos_dist.limits import MAX_NEW_ITEM_PERIODS
from chronos_dist.new_items.library import AnalogLibrary
from chronos_dist.new_items.lifecycles import AnalogRules, SeriesLifecycles
from chronos_dist.new_items.windows import AnalogWindows
from chronos_dist.runs.plan import RunPlan
from chronos_dist.series.hashing import Hashes
from chronos_dist.series.preprocessing.window import Window
from chronos_dist.series.shuffle.fragments import Shard
from chronos_dist.storage.location import Location
from chronos_dist.storage.serialization import deserialize_table, serialize_table
from chronos_dist.storage.staging import HashRange

DEFAULT_NEW_ITEM_WEEKS = 8  # or as many periods, if a period is longer than a week


@dataclass(frozen=True)
class LibraryFile:
    file: Location | None  # None if there is no candidate analog
    rules: AnalogRules
    window: Window
    new_series_count: int

    def load_library(self) -> AnalogLibrary | None:
        if self.file is None:
            return None
        return AnalogLibrary(
            _read_windows(self.file), self.rules, self.window.horizon, self.window.calendar.periods_per_week
        )


def build_analog_rules(job: Job, plan: RunPlan) -> AnalogRules:
    settings = job.new_items or NewItemSettings()
    default_periods = min(DEFAULT_NEW_ITEM_WEEKS * plan.window.calendar.periods_per_week, MAX_NEW_ITEM_PERIODS)
    return AnalogRules(
        job.match_columns, settings.sources, settings.periods or default_periods, plan.catalog.first_period
    )


def collect_new_series_analogs(plan: RunPlan, window: Window, rules: AnalogRules, engine: Engine) -> LibraryFile:
    """Collects the analogs of the groups that have a new series in `window`."""
    results = plan.source.map_shards(
        engine, partial(_find_new_series, window, rules), plan.shard_count, "finding new items"
    )
    new_series_count = sum(series_count for series_count, _ in results)
    if not new_series_count:
        return LibraryFile(None, rules, window, 0)
    group_ids = np.unique(np.concatenate([shard_group_ids for _, shard_group_ids in results]))
    directory = plan.source.staging.directory / "analogs" / str(window.origin.period)
    file = _collect_windows(plan, window, rules, group_ids, directory, engine)
    return LibraryFile(file, rules, window, new_series_count)


def collect_all_analogs(plan: RunPlan, rules: AnalogRules, engine: Engine) -> LibraryFile:
    """Collects the analogs of all groups, for a backtest of earlier launches."""
    directory = plan.source.staging.directory / "analogs" / "all-groups"
    return LibraryFile(_collect_windows(plan, plan.window, rules, None, directory, engine), rules, plan.window, 0)


def _find_new_series(window: Window, rules: AnalogRules, shard: Shard) -> tuple[int, Hashes]:
    """Returns the number of new series, and the ids of their groups and predecessors."""
    new_series = SeriesLifecycles(shard, window, rules).find_new_series()
    return len(new_series), np.union1d(new_series.groups, new_series.predecessor)


def _collect_windows(
    plan: RunPlan, window: Window, rules: AnalogRules, group_ids: Hashes | None, directory: Location, engine: Engine
) -> Location | None:
    write_shard = partial(_write_shard_windows, plan.source, window, rules, group_ids, directory)
    files = [file for file in engine.map(write_shard, plan.hash_ranges, "collecting analogs") if file]
    if not files:
        return None
    merged_file = directory / "merged"
    last_complete_start = window.origin.period - rules.get_window_length(window)
    engine.map(partial(_merge_files, files, group_ids, last_complete_start), [merged_file], "collecting analogs")
    return merged_file


def _write_shard_windows(
    source: StagedFiles,
    window: Window,
    rules: AnalogRules,
    group_ids: Hashes | None,
    directory: Location,
    hash_range: HashRange,
) -> Location | None:
    windows = SeriesLifecycles(source.read_shard(hash_range), window, rules).extract_analog_windows(group_ids)
    if not len(windows):
        return None
    file = directory / str(hash_range.index)
    file.write(serialize_table(windows.to_table()))
    return file


def _merge_files(
    files: list[Location], group_ids: Hashes | None, last_complete_start: int, merged_file: Location
) -> None:
    parts: list[AnalogWindows] = []
    for file in files:
        parts.append(_read_windows(file))
        # Pruning whenever the size has doubled bounds the memory at linear total cost.
        has_doubled = sum(len(part) for part in parts[1:]) > len(parts[0])
        if has_doubled or file == files[-1]:
            merged = AnalogWindows.concatenate(parts)
            parts = [merged.take(merged.select_latest(group_ids, last_complete_start))]
    merged_file.write(serialize_table(parts[0].to_table()))


def _read_windows(file: Location) -> AnalogWindows:
    return AnalogWindows.from_table(deserialize_table(file.read()))
