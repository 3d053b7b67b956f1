"""Groups and one-chunk arrays. zarr reads them, from files that a Folder hands it.

Descant writes them itself. A new store needs no reading, and importing zarr only to write would make a small
`descant compress` a quarter slower (docs/reference/store-format.md). tests/storage/test_store.py checks that
the files are those that zarr writes. zarr's stores are not used, since they read a lost chunk as zeros.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import google_crc32c
import numpy as np

from storage.errors import DamageError
from storage.io.folder import Folder
from storage.io.json_files import write_json
from storage.store.zarr_import import import_zarr

METADATA = "zarr.json"
_LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
_CRC32C = {"name": "crc32c"}


def crc32c_suffix(data: bytes) -> bytes:
    """The four bytes that Zarr's crc32c codec puts after `data`."""
    return google_crc32c.value(data).to_bytes(4, "little")


def _metadata(node_type: str, **members: Any) -> dict[str, Any]:
    return {"zarr_format": 3, "node_type": node_type, **members}


def _array_metadata(
    shape: tuple[int, ...], chunk: list[int], data_type: str, fill: Any, codecs: list[Any]
) -> dict[str, Any]:
    return _metadata(
        "array",
        shape=list(shape),
        data_type=data_type,
        chunk_grid={"name": "regular", "configuration": {"chunk_shape": chunk}},
        chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
        fill_value=fill,
        codecs=codecs,
    )


def write_group(folder: Folder, attributes: dict[str, Any]) -> None:
    """Make `folder` a Zarr group with these attributes."""
    write_json(folder, METADATA, _metadata("group", attributes=attributes))


def write_array(folder: Folder, array: np.ndarray) -> None:
    """Make `folder` a Zarr array of one checksummed chunk. The metadata is written last."""
    data = array.tobytes()
    folder.write("c" + ".0" * array.ndim, [data, crc32c_suffix(data)])
    metadata = _array_metadata(
        shape=array.shape,
        chunk=[max(length, 1) for length in array.shape],
        data_type=array.dtype.name,
        fill=0,
        codecs=[_LITTLE_ENDIAN, _CRC32C],
    )
    write_json(folder, METADATA, metadata)


def byte_records_metadata(count: int, per_shard: int) -> dict[str, Any]:
    """The metadata of a sharded array whose chunks are each one checksummed byte string."""
    sharding = {
        "chunk_shape": [1],
        "codecs": [{"name": "vlen-bytes", "configuration": {}}, _CRC32C],
        "index_codecs": [_LITTLE_ENDIAN, _CRC32C],
        "index_location": "end",
    }
    codecs = [{"name": "sharding_indexed", "configuration": sharding}]
    return _array_metadata(
        shape=(count,), chunk=[per_shard], data_type="variable_length_bytes", fill="", codecs=codecs
    )


def _read_buffer(folder: Folder, name: str) -> Any:
    return import_zarr().buffer.cpu.Buffer.from_bytes(folder.read(name))


@contextmanager
def _name_damage(place: object) -> Iterator[None]:
    try:
        yield
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, ArithmeticError):
        raise DamageError(f"{place} is damaged") from None


def read_attributes(folder: Folder) -> dict[str, Any] | None:
    """The attributes of the group or array in `folder`, or None if it holds neither."""
    if not folder.exists(METADATA):
        return None
    files = {METADATA: _read_buffer(folder, METADATA)}
    with _name_damage(folder.url_of(METADATA)):
        return dict(import_zarr().open(files, mode="r", zarr_format=3).attrs)


def read_array(folder: Folder) -> np.ndarray:
    """Read the array in `folder`, and verify its checksum. The result is read-only."""
    try:
        files = {METADATA: _read_buffer(folder, METADATA)}
        with _name_damage(folder):
            stored = import_zarr().open_array(files, mode="r", zarr_format=3)
            if stored.size:
                if stored.chunks != stored.shape:
                    raise DamageError(f"{folder} is damaged")
                chunk = stored.metadata.encode_chunk_key((0,) * stored.ndim)
                files[chunk] = _read_buffer(folder, chunk)
            array = np.asarray(stored[...])
    except FileNotFoundError as error:
        raise DamageError(f"{error.filename} is missing") from None
    array.flags.writeable = False
    return array


def pack_lines(lines: list[str]) -> np.ndarray:
    """The lines as one uint8 array of UTF-8, each followed by a newline."""
    return np.frombuffer("".join(f"{line}\n" for line in lines).encode(), np.uint8)


def unpack_lines(packed: np.ndarray) -> list[str]:
    """The lines that `pack_lines` packed."""
    return packed.tobytes().decode().split("\n")[:-1]
