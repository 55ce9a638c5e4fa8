import pandas as pd
import pytest

from tests.support import require_shared_path


@pytest.fixture(scope="session")
def m5():
    frame = pd.read_parquet(require_shared_path("data/m5_store.parquet"), columns=["store_id", "item_id", "ds", "y"])
    return frame.assign(ds=pd.to_datetime(frame.ds)).sort_values(["item_id", "ds"], ignore_index=True)
