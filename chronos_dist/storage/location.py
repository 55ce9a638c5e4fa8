"""The path of a file or directory on the local file system or in object storage."""

import uuid
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from urllib.parse import quote, unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from chronos_dist.errors import InputError, get_first_line

CANONICAL_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "abfs": "abfs", "abfss": "abfss"}


@dataclass(frozen=True)
class Location:
    store: str  # "s3://bucket", or "" for the local file system
    name: str  # the absolute path within the store, not URL-encoded

    @classmethod
    def parse(cls, text: str) -> "Location":
        if "://" not in text:
            return cls("", str(Path(text).expanduser().resolve()))
        parts = urlsplit(text)
        if parts.scheme == "file":
            return cls.parse(unquote(parts.path))
        has_user_info = "@" in text and not parts.scheme.startswith("abfs")  # Azure URIs are container@account
        if parts.query or ":" in parts.netloc or has_user_info:
            # The message omits the URI, which may contain a secret.
            raise InputError(
                "a path contains credentials or options. Pass a plain URI such as s3://bucket/prefix, "
                "and set credentials in environment variables."
            )
        if parts.scheme not in CANONICAL_SCHEMES:
            raise InputError(f"{parts.scheme}:// paths are not supported. Use a local path, s3://, gs:// or abfss://.")
        # urlsplit ends the path at "#", which is valid in an object key.
        object_key = text.split("/", 3)[-1].strip("/") if parts.path else ""
        return cls(f"{CANONICAL_SCHEMES[parts.scheme]}://{parts.netloc}", f"/{object_key}")

    def __str__(self) -> str:
        return self.store + self.name

    def __truediv__(self, child: str) -> "Location":
        return Location(self.store, f"{self.name.rstrip('/')}/{child}")

    @property
    def parent(self) -> "Location":
        return Location(self.store, self.name.rpartition("/")[0] or "/")

    @property
    def basename(self) -> str:
        return self.name.rpartition("/")[2]

    @property
    def uri(self) -> str:
        return (self.store or "file://") + quote(self.name, safe="/=")

    @property
    def filesystem(self) -> fs.FileSystem:
        filesystem, _ = _connect_to_store(self.store)
        return filesystem

    @property
    def path(self) -> str:
        """The path in the form that `filesystem` accepts."""
        _, root_path = _connect_to_store(self.store)
        return root_path + self.name

    def get_info(self) -> fs.FileInfo:
        return self.filesystem.get_file_info(self.path)

    def require_accessible(self) -> "Location":
        """Returns this location, or raises InputError if the store rejects a request for it.

        Call it once on a user-supplied path. Later failures are storage faults and remain OSErrors.
        """
        try:
            self.get_info()
        except OSError as error:
            raise InputError(
                f"cannot reach {self} ({get_first_line(error)}). Check the path and permissions."
            ) from None
        return self

    def exists(self) -> bool:
        return bool(self.get_info().type != fs.FileType.NotFound)

    def list_files(self) -> dict[str, fs.FileInfo]:
        """Returns all files under this directory, recursively, by relative path."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True, recursive=True))
        prefix_length = len(self.path)
        return {entry.path[prefix_length:].lstrip("/"): entry for entry in entries if entry.is_file}

    def list_directories(self) -> list["Location"]:
        """Returns the immediate subdirectories."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return [self / entry.base_name for entry in entries if not entry.is_file]

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def create(self) -> pa.NativeFile:
        if not self.store:  # object stores have no directories
            self.filesystem.create_dir(self.parent.path)
        return self.filesystem.open_output_stream(self.path, compression=None)

    def copy_from(self, source: "Location") -> None:
        """Copies `source`, a file in the same store, to this location. The parent directory must exist."""
        self.filesystem.copy_file(source.path, self.path)

    def read(self) -> bytes:
        with self.open() as stream:
            return bytes(stream.read())

    def write(self, content: bytes) -> None:
        """Writes the file atomically: by one upload to an object store, or by renaming a local temporary file."""
        destination = self if self.store else self.parent / f".{uuid.uuid4().hex}.part"
        with destination.create() as stream:
            stream.write(content)
        if destination != self:
            self.filesystem.move(destination.path, self.path)

    def delete(self) -> None:
        """Deletes the file or directory tree, if it exists."""
        with suppress(FileNotFoundError):
            if self.get_info().type == fs.FileType.Directory:
                self.filesystem.delete_dir(self.path)
            else:
                self.filesystem.delete_file(self.path)


@cache
def _connect_to_store(store: str) -> tuple[fs.FileSystem, str]:
    """Returns the store's file system, and the path of the store's root in it."""
    if not store:
        return fs.LocalFileSystem(), ""
    try:
        filesystem, root_path = fs.FileSystem.from_uri(store)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot reach {store} ({get_first_line(error)}). Check the name and permissions.") from None
    return filesystem, root_path.rstrip("/")
