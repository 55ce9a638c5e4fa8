"""`synth`: a KernelSynth corpus as a Delta table of `series`, `date` and `value`."""

from datetime import date, timedelta
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import convert_to_deltalake

from chronos_dist.engines.protocol import EngineSettings
from chronos_dist.engines.selection import EngineSelector
from chronos_dist.errors import InputError
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.delta_source import get_delta_uri
from chronos_dist.training.kernel_synth import SERIES_LENGTH, sample_series

SERIES_PER_FILE = 500


def write_synthetic_corpus(path: str, series_count: int, seed: int = 0) -> Location:
    """Writes the corpus and returns its location. It ends yesterday, so that training truncates no other corpus."""
    directory = Location.parse(path).require_accessible()
    uri = get_delta_uri(directory)
    if series_count < 1:
        raise InputError(f"--series must be at least 1, not {series_count}.")
    if seed < 0:
        raise InputError(f"--seed must be at least 0, not {seed}.")
    if directory.get_info().is_file or directory.list_files():
        raise InputError(f"{directory} is not empty. Pass a new directory for the corpus.")
    id_ranges = [
        range(start, min(start + SERIES_PER_FILE, series_count)) for start in range(0, series_count, SERIES_PER_FILE)
    ]
    with EngineSelector(EngineSettings()) as engines:
        write_file = partial(_write_series_file, directory, seed, date.today() - timedelta(days=1))
        engines.select_engine(is_large_workload=len(id_ranges) > 1).map(write_file, id_ranges, "generating series")
    convert_to_deltalake(uri)
    return directory


def _write_series_file(directory: Location, seed: int, last_day: date, series_ids: range) -> None:
    columns = {
        "series": np.repeat(series_ids, SERIES_LENGTH),
        "date": np.tile(
            np.datetime64(last_day) - np.arange(SERIES_LENGTH)[::-1].astype("timedelta64[D]"), len(series_ids)
        ),
        "value": np.concatenate([sample_series(np.random.default_rng([seed, series_id])) for series_id in series_ids]),
    }
    with (directory / f"part-{series_ids[0]:09}.parquet").create() as stream:
        pq.write_table(pa.table(columns), stream, use_dictionary=["series", "date"])
