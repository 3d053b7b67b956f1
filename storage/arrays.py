"""Zarr v3 groups and one-chunk arrays, read and written directly: importing zarr costs more than the job."""

import json
from typing import Any

import google_crc32c
import numpy as np

from storage.errors import InputError
from storage.location import Folder

METADATA = "zarr.json"
LITTLE_ENDIAN = {"name": "bytes", "configuration": {"endian": "little"}}
CRC32C = {"name": "crc32c"}


def checksum_bytes(data: bytes) -> bytes:
    return google_crc32c.value(data).to_bytes(4, "little")


def is_intact(data: bytes) -> bool:
    """Whether `data` ends with the crc32c of the rest. The crc32c of all such data is one constant."""
    return google_crc32c.value(data) == 0x48674BC7


def write_json(folder: Folder, name: str, value: Any) -> None:
    folder.write(name, json.dumps(value, indent=1).encode())


def read_json(folder: Folder, name: str) -> dict[str, Any]:
    try:
        value = json.loads(folder.read(name))
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise InputError(f"{folder.url_of(name)} is damaged")
    return value


def write_group(folder: Folder, attributes: dict[str, Any]) -> None:
    write_json(folder, METADATA, {"zarr_format": 3, "node_type": "group", "attributes": attributes})


def write_array_metadata(
    folder: Folder, shape: tuple[int, ...], chunk: list[int], data_type: str, fill: Any, codecs: list[Any]
) -> None:
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": data_type,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": fill,
        "codecs": codecs,
    }
    write_json(folder, METADATA, metadata)


def write_array(folder: Folder, array: np.ndarray) -> None:
    data = array.tobytes()
    folder.write("c" + ".0" * array.ndim, [data, checksum_bytes(data)])
    chunk = [max(length, 1) for length in array.shape]
    write_array_metadata(folder, array.shape, chunk, array.dtype.name, 0, [LITTLE_ENDIAN, CRC32C])


def read_array(folder: Folder) -> np.ndarray:
    """A read-only array, with its checksum verified."""
    try:
        metadata = read_json(folder, METADATA)
        data = folder.read("c" + ".0" * len(metadata["shape"]))
        if is_intact(data):
            return np.frombuffer(memoryview(data)[:-4], metadata["data_type"]).reshape(metadata["shape"])
    except FileNotFoundError as error:
        raise InputError(f"{error.filename} is missing") from None
    except (KeyError, TypeError, ValueError):
        pass
    raise InputError(f"{folder} is damaged")


def pack_lines(lines: list[str]) -> np.ndarray:
    return np.frombuffer("".join(f"{line}\n" for line in lines).encode(), np.uint8)


def unpack_lines(packed: np.ndarray) -> list[str]:
    return packed.tobytes().decode().split("\n")[:-1]
