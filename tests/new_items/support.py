"""Jobs with a `new_items` section, by default on the launch catalog."""

import pandas as pd

from tests.support import LAST_DAY, make_job, make_launch_catalog, read_output_table, write_parquet

ITEM_TABLE_COLUMNS = {"launch": "launch", "end": "end", "predecessor": {"item": "replaces"}}


def offset_date(day_count):
    return LAST_DAY + pd.Timedelta(days=day_count)


def make_series(name, age, units, dept="toys"):
    """Returns the daily sales of one item over the last `age` days."""
    return pd.DataFrame({"item": name, "dept": dept, "date": pd.date_range(end=LAST_DAY, periods=age), "units": units})


def make_new_items_job(directory, items=(), frame=None, new_items=None, **input_settings):
    """Returns a job with a horizon of 14 days. `items` holds the rows of the item table, as dictionaries."""
    if frame is None:
        frame = make_launch_catalog()
    job = make_job(directory, frame, gaps="zero", static=["dept"], **input_settings)
    job |= {"horizon": 14, "model": {"name": "seasonal-naive"}, "new_items": new_items or {}}
    if items:
        item_table = pd.DataFrame(list(items)).reindex(columns=["item", "dept", "launch", "end", "replaces"])
        path = write_parquet(item_table, directory / "items.parquet")
        job["new_items"]["items"] = {"path": str(path), **ITEM_TABLE_COLUMNS}
    return job


def read_means(job):
    """Returns the published means, indexed by item, with one column per step."""
    return read_output_table(job).pivot(index="item", columns="step", values="mean")
