import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from chronos_dist import InputError
from chronos_dist.storage.location import Location
from chronos_dist.storage.sources.delta_source import open_delta
from chronos_dist.storage.sources.snapshot import Snapshot
from tests.support import make_sales, prepare_model_inputs, require_shared_path


def read_sorted_rows(snapshot: Snapshot, max_task_rows=10**6):
    file_slices = [file_slice for task in snapshot.split_into_tasks(max_task_rows, 10) for file_slice in task]
    column_names = snapshot.reader.schema.names
    table = pa.concat_tables(snapshot.reader.read(file_slice, column_names) for file_slice in file_slices)
    return sorted(map(str, table.to_pylist()))


@pytest.mark.parametrize("max_task_rows", [1, 1000])
@pytest.mark.parametrize("name", ["dv-partitioned-with-checkpoint", "dv-with-columnmapping"])
def test_deletion_vectors_exclude_deleted_rows(name, max_task_rows):
    path = str(require_shared_path(f"delta/{name}"))
    actual_rows = read_sorted_rows(open_delta(Location.parse(path), None), max_task_rows)
    assert len(actual_rows) == 35
    assert actual_rows == sorted(map(str, pa.table(DeltaTable(path).scan()).to_pylist()))


def test_partition_values_with_special_characters_round_trip(tmp_path):
    names = ["a b", "50%", "x/y", "ü=1", "007", None]
    frame = pd.concat(
        make_sales(item_count=1, periods=9).assign(item=name, units=index) for index, name in enumerate(names)
    )
    write_deltalake(tmp_path / "my sales", frame.reset_index(drop=True), partition_by=["item"])
    histories = prepare_model_inputs(tmp_path / "my sales").history
    first_values = {key: history[0] for key, history in histories.items()}
    assert first_values == {name: index for index, name in enumerate(names)}


def test_checkpointed_table_partitioned_by_date_is_read_and_filtered(tmp_path):
    frame = make_sales(periods=20)
    write_deltalake(tmp_path, frame.assign(date=frame.date.dt.date), partition_by=["date"])
    DeltaTable(tmp_path).create_checkpoint()
    np.testing.assert_array_equal(prepare_model_inputs(tmp_path).history["i1"], frame.units[20:40])
    assert prepare_model_inputs(tmp_path, where="date < '2024-03-30'").origin == "2024-03-29"


def test_snapshot_pins_latest_or_requested_version(tmp_path):
    write_deltalake(tmp_path, make_sales(item_count=1))
    pinned_snapshot = open_delta(Location.parse(str(tmp_path)), None)
    write_deltalake(tmp_path, make_sales(item_count=2), mode="overwrite")
    assert len(read_sorted_rows(pinned_snapshot)) == 60
    assert (len(prepare_model_inputs(tmp_path, version=0).history), len(prepare_model_inputs(tmp_path).history)) == (
        1,
        2,
    )
    with pytest.raises(InputError, match=r"input\.version"):
        prepare_model_inputs(tmp_path, version=7)


def test_unsupported_reader_feature_is_named_in_error(tmp_path):
    write_deltalake(tmp_path, make_sales().astype({"date": str}))
    features = {"readerFeatures": ["timeWarp"], "writerFeatures": ["timeWarp"]}
    protocol = {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}}
    (tmp_path / "_delta_log" / f"{1:020}.json").write_text(json.dumps(protocol))
    with pytest.raises(InputError, match="timeWarp"):
        prepare_model_inputs(tmp_path)


def test_delta_partition_directory_is_rejected(tmp_path):
    write_deltalake(tmp_path, make_sales(), partition_by=["item"])
    with pytest.raises(InputError, match="part of the Delta table"):
        prepare_model_inputs(tmp_path / "item=i0")
