"""The Arrow files through which workers shuffle rows. Each file is sorted by a 64-bit hash id."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from chronos_dist.errors import InputError
from chronos_dist.storage.location import Location

ID_COLUMN = "id"
START_MARKER_FILE = "started"


@dataclass(frozen=True)
class HashRange:
    """Range number `index` of the `count` equal ranges that partition the 64-bit ids."""

    index: int
    count: int

    @property
    def first_id(self) -> int:
        return -(-self.index * 2**64 // self.count)  # ceiling division, exact for 64-bit integers

    @property
    def last_id(self) -> int:
        return HashRange(self.index + 1, self.count).first_id - 1

    def slice_rows(self, rows: pa.RecordBatch) -> pa.RecordBatch:
        """Returns the rows whose id is in this range. `rows` must be sorted by id."""
        ids = rows[ID_COLUMN].to_numpy()
        start = np.searchsorted(ids, np.uint64(self.first_id))
        stop = np.searchsorted(ids, np.uint64(self.last_id), side="right")
        return rows.slice(start, stop - start)


@dataclass(frozen=True)
class Staging:
    """A directory of files with one record batch per bucket of ids, so that a reader skips the other hash ranges."""

    directory: Location
    bucket_count: int

    def write_start_marker(self) -> None:
        """Writes the file that workers look for to verify that they share storage with the driver."""
        (self.directory / START_MARKER_FILE).write(b"")

    def require_shared_storage(self) -> None:
        """Raises InputError on a worker without shared storage, whose output would be lost on its local disk."""
        if not (self.directory / START_MARKER_FILE).exists():
            raise InputError(
                f"a worker cannot see {self.directory}. Put output.path on storage that all workers share, "
                "such as S3 or a network mount."
            )

    def write(self, file_name: str, rows: pa.RecordBatch, compression: str | None = "lz4") -> None:
        options = pa.ipc.IpcWriteOptions(compression=compression, use_threads=False)
        with (
            (self.directory / file_name).create() as stream,
            pa.ipc.new_file(stream, rows.schema, options=options) as writer,
        ):
            for bucket_index in range(self.bucket_count):
                writer.write_batch(HashRange(bucket_index, self.bucket_count).slice_rows(rows))

    def copy(self, file_name: str, source_directory: Location) -> None:
        """Copies a file from another run's directory. Raises ArrowInvalid if it is truncated."""
        destination = self.directory / file_name
        destination.copy_from(source_directory / file_name)
        with destination.open() as stream:
            pa.ipc.open_file(stream)  # reads the footer

    def read(self, file_names: Iterable[str], hash_range: HashRange) -> pa.Table:
        """Returns the rows of the files whose id is in `hash_range`."""
        first_bucket_index = (hash_range.first_id * self.bucket_count) >> 64
        last_bucket_index = (hash_range.last_id * self.bucket_count) >> 64
        batches = []
        for file_name in file_names:
            with (self.directory / file_name).open() as stream:
                reader = pa.ipc.open_file(stream, options=pa.ipc.IpcReadOptions(use_threads=False))
                for bucket_index in range(first_bucket_index, last_bucket_index + 1):
                    batches.append(hash_range.slice_rows(reader.get_batch(bucket_index)))
        return pa.Table.from_batches(batches)
