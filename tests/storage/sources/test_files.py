import gzip

import numpy as np
import pytest

from chronos_dist import InputError
from chronos_dist.storage.location import Location
from tests.support import make_sales, prepare_model_inputs, write_parquet

FRAME = make_sales().assign(
    item=lambda frame: frame.item.map({"i0": "007", "i1": "7", "i2": "Müsli, fein"}),
    units=lambda frame: frame.units * 130.25,
)
STANDARD_CSV = FRAME.to_csv(index=False)
CSV_VARIANTS = {
    "standard": STANDARD_CSV,
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "a byte-order mark": "\ufeff" + STANDARD_CSV,
    "a title row": "Sales report, March\n\n" + STANDARD_CSV,
    "a separator hint": "sep=;\n" + FRAME.to_csv(index=False, sep=";"),
    "tabs and Windows line endings": FRAME.to_csv(index=False, sep="\t", lineterminator="\r\n"),
    "month-first dates": FRAME.to_csv(index=False, date_format="%m/%d/%Y"),
    "named months": FRAME.to_csv(index=False, date_format="%d %b %Y"),
    "thousands separators": FRAME.assign(units=FRAME.units.map("{:,.2f}".format)).to_csv(index=False),
    "empty rows at the end": STANDARD_CSV + ",,\n\n",
    "an index column": FRAME.to_csv(),
}


def assert_matches_frame(model_input):
    assert model_input.origin == "2024-03-31"
    assert set(model_input.history) == set(FRAME.item)
    for item, rows in FRAME.groupby("item"):
        np.testing.assert_array_equal(model_input.history[item], rows.units)


@pytest.mark.parametrize("variant", CSV_VARIANTS)
def test_csv_variants_parse_to_same_series(variant, tmp_path):
    (tmp_path / "sales.csv").write_bytes(CSV_VARIANTS[variant].encode())
    assert_matches_frame(prepare_model_inputs(tmp_path / "sales.csv"))


def test_directory_of_compressed_csv_files_is_one_table(tmp_path):
    for month, rows in FRAME.groupby(FRAME.date.dt.month):
        (tmp_path / f"{month}.csv.gz").write_bytes(gzip.compress(rows.to_csv(index=False).encode()))
    assert_matches_frame(prepare_model_inputs(tmp_path))


def test_hive_partitioned_parquet_files_are_one_table(tmp_path):
    for item, rows in FRAME.groupby("item"):
        write_parquet(rows.drop(columns="item"), tmp_path / f"item={item}" / "part.parquet")
    (tmp_path / "_SUCCESS").touch()
    assert_matches_frame(prepare_model_inputs(tmp_path))


def test_non_utf8_csv_requires_encoding_setting(tmp_path):
    (tmp_path / "sales.csv").write_bytes(STANDARD_CSV.encode("cp1252"))
    with pytest.raises(InputError, match=r"input\.encoding"):
        prepare_model_inputs(tmp_path / "sales.csv")
    assert_matches_frame(prepare_model_inputs(tmp_path / "sales.csv", encoding="cp1252"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("item,date,units\na,01/02/2024,1\na,01/03/2024,2\n", r"input\.time_format"),
        ("item;date;units\na;2024-01-01;1.234\na;2024-01-02;5\n", r"input\.decimal"),
        (STANDARD_CSV + "a,2024-03-31,many\n", "'many', which is not a number"),
        (STANDARD_CSV + "a,2024-02-30,1\n", "'2024-02-30', which is not a date"),
        (STANDARD_CSV + "a,3024-03-31,1\n", "'3024-03-31', which is not a date"),
        (STANDARD_CSV + "Total,,9000\n", "'date' is empty in some rows, such as one of item='Total'"),
        (STANDARD_CSV + "a,2024-03-31,1,5\n", "header's number of fields"),
        (STANDARD_CSV.replace("units", "Units"), "Did you mean 'Units'"),
        ("item,date,units\n", "no rows"),
        ("", "is empty"),
    ],
    ids=range(10),
)
def test_ambiguous_or_malformed_csv_error_names_cause(text, message, tmp_path):
    (tmp_path / "sales.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        prepare_model_inputs(tmp_path / "sales.csv")


def test_truncated_parquet_file_is_named_in_error(tmp_path):
    file = write_parquet(FRAME, tmp_path / "day.parquet")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"day\.parquet as Parquet"):
        prepare_model_inputs(tmp_path)


@pytest.mark.parametrize("path", ["s3://key:hunter2@bucket/sales", "abfss://a@b.example/sales?sig=hunter2"])
def test_path_with_credentials_is_rejected_without_leaking_them(path):
    with pytest.raises(InputError, match="credentials") as raised:
        Location.parse(path)
    assert "hunter2" not in str(raised.value)
