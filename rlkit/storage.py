"""Stores nested state as JSON and arrays. Nothing that is read here is executed.

A document is `<kind>.json` and the `<kind>-<digest>.npz` that it names. The JSON file is replaced
last, in one rename, so a reader finds either the old document or the new one.
"""

import contextlib
import hashlib
import json
import math
import os
import re
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np
import numpy.typing as npt

from rlkit.errors import Error, StorageError, brief

Array: TypeAlias = npt.NDArray[Any]
State: TypeAlias = dict[str, Any]  # JSON values and arrays, nested in dicts and lists.
PathLike: TypeAlias = str | os.PathLike[str]

FORMAT_VERSION = 1
_ARRAY_KEY = "$array"


class Stateful(Protocol):
    """A part of an agent that a checkpoint must hold."""

    def get_state(self) -> State: ...

    def set_state(self, state: State) -> None: ...


def copy_into(target: Array, saved: Array) -> None:
    """Restores an array, refusing the broadcasts and casts that would hide a mismatch."""
    if saved.shape != target.shape or saved.dtype != target.dtype:
        raise ValueError(
            f"expected {target.dtype} of shape {target.shape}, "
            f"found {saved.dtype} of shape {saved.shape}"
        )
    target[...] = saved


def holds(folder: Path, kind: str) -> bool:
    return (folder / f"{kind}.json").is_file()


def write_document(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    arrays: dict[str, Any] = {}
    skeleton = _extract_arrays(content, arrays)
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        partial = folder / f".{kind}.partial"
        try:
            with _synced(partial) as file:
                np.savez(file, allow_pickle=False, **arrays)
            arrays_path = partial.replace(folder / f"{kind}-{_digest(partial)}.npz")
            header = {"format": f"rlkit {kind}", "format_version": FORMAT_VERSION}
            document = {**header, "arrays": arrays_path.name, "content": skeleton}
            with _synced(partial) as file:
                file.write(json.dumps(document, indent=1, allow_nan=False).encode())
            partial.replace(folder / f"{kind}.json")
        finally:
            partial.unlink(missing_ok=True)
        for path in folder.iterdir():
            if path != arrays_path and _is_arrays_file(path.name, kind):
                path.unlink()


def read_document(folder: Path, kind: str) -> State:
    path = folder / f"{kind}.json"
    with reading(path):
        document = json.loads(path.read_bytes())
        if document["format"] != f"rlkit {kind}":
            raise ValueError(f"its format is {brief(document['format'])}")
        if document["format_version"] > FORMAT_VERSION:
            raise StorageError(
                f"{path} has format version {document['format_version']}, and this rlkit reads up "
                f"to version {FORMAT_VERSION}. Upgrade rlkit to open it."
            )
        if not _is_arrays_file(document["arrays"], kind):
            raise ValueError(f"it names the arrays file {brief(document['arrays'])}")
        return _insert_arrays(document["content"], _read_arrays(folder / document["arrays"]))


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Reports whatever goes wrong while stored data is interpreted as damage to `path`."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        raise StorageError(f"Cannot read {error.filename or path}: {error.strerror}.") from error
    except (ValueError, LookupError, TypeError, AttributeError, zipfile.BadZipFile) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else str(error).rstrip(".")
        raise StorageError(
            f"{path} is damaged or was not written by rlkit: {cause}. Restore it from a copy."
        ) from error


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise StorageError(
            f"Cannot write to {folder}: {error.strerror}. Check the path and the free space."
        ) from error


@contextlib.contextmanager
def _synced(path: Path) -> Iterator[Any]:
    with path.open("wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _digest(archive_path: Path) -> str:
    """Names an archive after the checksums that it holds already, to avoid a second pass."""
    with zipfile.ZipFile(archive_path) as archive:
        checksums = [(entry.CRC, entry.file_size) for entry in archive.infolist()]
    return hashlib.blake2b(repr(checksums).encode(), digest_size=8).hexdigest()


def _is_arrays_file(name: str, kind: str) -> bool:
    return re.fullmatch(rf"{kind}-[0-9a-f]{{16}}\.npz", name) is not None


def _read_arrays(path: Path) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(path) as archive:
        for entry in archive.infolist():
            with archive.open(entry) as file:
                # The header is checked first, because NumPy allocates whatever it claims.
                np.lib.format.read_magic(file)
                shape, _, dtype = np.lib.format.read_array_header_1_0(file)
                if math.prod(shape) * dtype.itemsize > path.stat().st_size:
                    raise ValueError(f"the array {entry.filename} is larger than its file")
                file.seek(0)
                array = np.lib.format.read_array(file, allow_pickle=False)
            arrays[entry.filename.removesuffix(".npy")] = array
    return arrays


def _extract_arrays(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.ndarray):
        name = f"a{len(arrays)}"
        arrays[name] = value
        return {_ARRAY_KEY: name}
    if isinstance(value, Mapping):
        return {key: _extract_arrays(item, arrays) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_extract_arrays(item, arrays) for item in value]
    return value


def _insert_arrays(value: Any, arrays: Mapping[str, Array]) -> Any:
    if isinstance(value, dict):
        if value.keys() == {_ARRAY_KEY}:
            return arrays[value[_ARRAY_KEY]]
        return {key: _insert_arrays(item, arrays) for key, item in value.items()}
    if isinstance(value, list):
        return [_insert_arrays(item, arrays) for item in value]
    return value
