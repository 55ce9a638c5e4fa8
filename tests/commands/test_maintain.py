import pandas as pd
import pytest
from deltalake import DeltaTable

from chronos_dist import forecast, maintain
from tests.support import make_job, make_sales, read_output_table


@pytest.mark.parametrize("job_name", ["nightly", "it's 100% /a"])
def test_retention_is_off_by_default_and_keeps_the_latest_origin_of_each_job(tmp_path, job_name):
    job = make_job(tmp_path, make_sales(item_count=520)) | {"model": {"name": "naive"}}
    for name, day in ((job_name, "01"), (job_name, "25"), (job_name, "31"), ("weekly", "02")):
        forecast(job, name=name, origin=f"2024-03-{day}")
    sort_columns = ["job", "origin", "item", "step"]
    expected = read_output_table(job).sort_values(sort_columns, ignore_index=True)

    result = maintain(job["output"]["path"])
    assert (result.expired, result.vacuumed) == (0, 0)
    assert len(DeltaTable(tmp_path / "out/forecasts").file_uris()) == 4
    pd.testing.assert_frame_equal(read_output_table(job).sort_values(sort_columns, ignore_index=True), expected)

    assert maintain(job["output"]["path"], keep_days=6, vacuum_hours=0).expired == 1
    assert {origin.day for origin in read_output_table(job).origin} == {25, 31, 2}
    assert len(list(tmp_path.glob("out/forecasts/job=*/**/*.parquet"))) == 3
