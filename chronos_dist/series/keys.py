"""Groups rows by series key, and computes the key hash that every engine uses for sharding and seeding."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from chronos_dist.series.batch import Ints
from chronos_dist.series.hashing import Hashes, mix_bits

NULL_HASH = np.uint64(0x6E756C6C)


def encode_column(column: pa.ChunkedArray) -> tuple[Ints, pa.Array]:
    """Dictionary-encodes `column`: return each row's code and the distinct values. Null is encoded like any value."""
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    if not encoded.num_chunks:
        return np.empty(0, dtype=np.int64), pa.array([], column.type)
    codes = np.concatenate([chunk.indices.to_numpy() for chunk in encoded.chunks], dtype=np.int64)
    return codes, encoded.chunks[-1].dictionary


def index_series(keys: pa.Table) -> tuple[Ints, pa.Table, Hashes]:
    """Returns each row's series index, each series' keys and each series' hash. Series are sorted by hash."""
    encoded_columns = [encode_column(column) for column in keys.columns]
    series_indices, first_dictionary = encoded_columns[0]
    series_count = len(first_dictionary)
    for codes, dictionary in encoded_columns[1:]:
        series_indices, series_count = _compact_codes(
            series_indices * len(dictionary) + codes, series_count * len(dictionary)
        )

    representative_rows = np.empty(series_count, dtype=np.int64)
    representative_rows[series_indices] = np.arange(len(series_indices))
    ids = np.zeros(series_count, dtype=np.uint64)
    for codes, dictionary in encoded_columns:
        ids = mix_bits(ids ^ hash_values(dictionary)[codes[representative_rows]])

    order = np.argsort(ids)
    ranks = np.empty_like(order)
    ranks[order] = np.arange(series_count)
    key_columns = [dictionary.take(codes[representative_rows[order]]) for codes, dictionary in encoded_columns]
    return ranks[series_indices], pa.table(key_columns, names=keys.column_names), ids[order]


def _compact_codes(codes: Ints, upper_bound: int) -> tuple[Ints, int]:
    """Renumbers `codes`, which are below `upper_bound`, consecutively from 0, and returns them and their count."""
    if upper_bound > 2 * len(codes):
        compact_codes, dictionary = encode_column(pa.chunked_array([codes]))
        return compact_codes, len(dictionary)
    # A catalog is usually a dense grid of stores and items, for which a lookup table is faster than hashing.
    is_used = np.zeros(upper_bound, dtype=bool)
    is_used[codes] = True
    return (np.cumsum(is_used) - 1)[codes], int(is_used.sum())


def hash_keys(keys: pa.Table) -> Hashes:
    """Returns the series hash of each row of `keys`."""
    series_indices, _, ids = index_series(keys)
    return ids[series_indices]


def hash_values(values: pa.Array) -> Hashes:
    """Hashes the text of each value, so that widening a column's type doesn't change the hashes."""
    if not pa.types.is_binary(values.type):
        values = values.cast(pa.large_string())
    text = values.cast(pa.large_binary())
    offsets = np.frombuffer(text.buffers()[1], dtype=np.int64)[text.offset : text.offset + len(text) + 1]
    text_bytes = np.frombuffer(text.buffers()[2] or b"", dtype=np.uint8)[offsets[0] : offsets[-1]]
    offsets = offsets - offsets[0]
    # A value's hash is the mixed sum of the hashes of its (index, byte) pairs.
    byte_indices = np.arange(len(text_bytes)) - np.repeat(offsets[:-1], np.diff(offsets))
    prefix_sums = np.zeros(len(text_bytes) + 1, dtype=np.uint64)
    np.cumsum(mix_bits((byte_indices * 256 + text_bytes).view(np.uint64)), out=prefix_sums[1:])
    return np.where(text.is_null().to_numpy(zero_copy_only=False), NULL_HASH, mix_bits(np.diff(prefix_sums[offsets])))


def describe_key(keys: pa.Table, series_index: int | np.int64) -> str:
    """Formats one row of `keys` for a message, as in `store='north', item=7`."""
    key = keys.slice(series_index, 1).to_pylist()[0]
    return ", ".join(f"{name}={value!r}" for name, value in key.items())
