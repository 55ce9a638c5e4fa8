"""Serializes Arrow tables to bytes, or to base64 text for JSON. Data read from storage is never unpickled."""

import base64

import pyarrow as pa


def serialize_table(table: pa.Table) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
    with pa.ipc.new_stream(sink, table.schema, options=options) as writer:
        writer.write_table(table)
    return bytes(sink.getvalue())


def deserialize_table(content: bytes) -> pa.Table:
    return pa.ipc.open_stream(content).read_all()


def encode_table_base64(table: pa.Table) -> str:
    return base64.b64encode(serialize_table(table)).decode()


def decode_table_base64(text: str) -> pa.Table:
    return deserialize_table(base64.b64decode(text))
