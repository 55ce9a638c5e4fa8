"""Maps Arrow types to the primitive types that every warehouse can read from Delta."""

import pyarrow as pa

TIMESTAMP = pa.timestamp("us", "UTC")
MAX_DECIMAL_PRECISION = 38
_DELTA_EQUIVALENTS = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.large_string(): pa.string(),
    pa.string_view(): pa.string(),
    pa.null(): pa.string(),
    pa.large_binary(): pa.binary(),
    pa.binary_view(): pa.binary(),
    pa.date64(): pa.date32(),
}


def get_logical_type(data_type: pa.DataType) -> pa.DataType:
    """Returns the type of a column's values, without dictionary encoding, extension types or string variants."""
    if pa.types.is_dictionary(data_type):
        return get_logical_type(data_type.value_type)
    if isinstance(data_type, pa.BaseExtensionType):
        return get_logical_type(data_type.storage_type)
    return pa.string() if data_type in (pa.large_string(), pa.string_view()) else data_type


def get_storage_type(data_type: pa.DataType) -> pa.DataType | None:
    """Returns the type in which the output tables store a key of `data_type`, or None if it is unsupported."""
    data_type = get_logical_type(data_type)
    if pa.types.is_nested(data_type) or pa.types.is_interval(data_type) or pa.types.is_duration(data_type):
        return None
    if pa.types.is_timestamp(data_type):
        return TIMESTAMP
    if pa.types.is_time(data_type):
        return pa.string()
    if pa.types.is_fixed_size_binary(data_type):
        return pa.binary()
    if pa.types.is_decimal(data_type):
        if data_type.precision > MAX_DECIMAL_PRECISION:
            return pa.string()
        return pa.decimal128(data_type.precision, data_type.scale)
    return _DELTA_EQUIVALENTS.get(data_type, data_type)


def is_numeric_type(data_type: pa.DataType) -> bool:
    """Returns whether values of `data_type` can be cast to floats without parsing."""
    return bool(
        pa.types.is_integer(data_type)
        or pa.types.is_floating(data_type)
        or pa.types.is_decimal(data_type)
        or pa.types.is_boolean(data_type)
        or pa.types.is_null(data_type)
    )
