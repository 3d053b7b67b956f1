"""A component declares its Kaldi fields once. Reading, writing, configuring and `info` follow."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from components.layers.base.options import (
    REQUIRED,
    Options,
    parse_bool,
    parse_dim,
    parse_float,
    parse_int,
    parse_ints,
)
from storage.errors import InputError, error_context
from storage.kaldi.wire import Reader, Writer

Values = dict[str, Any]


@dataclass(frozen=True)
class Codec:
    """How one type of value is read from a model, written to a model, and parsed from a config."""

    read: Callable[[Reader], Any]
    write: Callable[[Writer, Any], None]
    parse: Callable[[str], Any] = str


def _number(
    read: Callable[[Reader], Any], write: Callable[[Writer, Any], None], parse: Callable[[str], Any]
) -> Codec:
    """Return a codec for a number, which has the same limits in a model as in a config."""

    def checked(reader: Reader) -> Any:
        value = read(reader)
        try:
            return parse(repr(value))
        except ValueError as error:
            raise InputError(f"bad value {value!r:.40}: {error}") from error

    return Codec(checked, write, parse)


def finite(array: np.ndarray) -> np.ndarray:
    """Return the array, or raise an InputError if it has NaN or a value that float32 cannot hold."""
    if not -3e38 < array.min(initial=0) <= array.max(initial=0) < 3e38:
        raise InputError("it holds NaN or infinity")
    return array


INT = _number(Reader.int, Writer.int, parse_int)
DIM = _number(Reader.int, Writer.int, parse_dim)
FLOAT = _number(Reader.float, Writer.float, parse_float)
DOUBLE = _number(Reader.float, Writer.double, parse_float)
BOOL = Codec(Reader.bool, Writer.bool, parse_bool)
FLAG = Codec(lambda reader: True, lambda writer, value: None, parse_bool)  # the token alone means true
INTS = Codec(
    lambda reader: tuple(reader.int_vector().tolist()),
    lambda writer, value: writer.int_vector(np.array(value, np.int32)),
    parse_ints,
)
VECTOR = Codec(
    lambda reader: finite(reader.vector()),
    lambda writer, value: writer.vector(np.ascontiguousarray(value, np.float32)),
)
MATRIX = Codec(
    lambda reader: finite(reader.matrix()),
    lambda writer, value: writer.matrix(np.ascontiguousarray(value, np.float32)),
)


@dataclass(frozen=True)
class Field:
    """One value of a component: its token in a model, its attribute's name, and its key in a config."""

    token: str  # empty for a further value of the token before
    name: str
    codec: Codec
    default: Any = REQUIRED
    key: str | None = None  # its name in an nnet3 config
    written: Literal["always", "if set", "never"] = "always"


def optional(token: str, name: str, codec: Codec, default: Any, key: str | None = None) -> Field:
    """Return a field that Kaldi leaves out of a model when it has its default."""
    return Field(token, name, codec, default, key, written="if set")


def marker(token: str) -> Field:
    """Return a field that is a token with no value."""
    return Field(token, "unused", FLAG, True)


def legacy(token: str, name: str, codec: Codec) -> Field:
    """Return a field that only older Kaldi models have. It is read, and never written."""
    return Field(token, name, codec, default=None, written="never")


def read_fields(reader: Reader, fields: Sequence[Field], closing: Sequence[str]) -> Values:
    """Read fields in any order up to one of the `closing` tokens. Those left out take their defaults."""
    positions = {field.token: index for index, field in enumerate(fields) if field.token}
    values: Values = {}
    while (token := reader.token()) not in closing:
        if token not in positions:
            raise InputError(f"unexpected token {token[:60]!r}")
        index = positions[token]
        while index < len(fields) and fields[index].token in (token, ""):
            with error_context(token):
                values[fields[index].name] = fields[index].codec.read(reader)
            index += 1
    for field in fields:
        if values.setdefault(field.name, field.default) is REQUIRED:
            raise InputError(f"{field.token or field.name} is missing")
    return values


def write_fields(writer: Writer, fields: Sequence[Field], owner: object) -> None:
    """Write the fields, taking their values from the attributes of `owner`."""
    for field in fields:
        if field.written == "never":
            continue
        value = getattr(owner, field.name)
        if field.written == "always" or value != field.default:
            if field.token:
                writer.token(field.token)
            field.codec.write(writer, value)


def default_fields(fields: Sequence[Field]) -> Values:
    """Return the values of the fields that have a default."""
    return {field.name: field.default for field in fields if field.default is not REQUIRED}


def configure_fields(options: Options, fields: Sequence[Field]) -> Values:
    """Return the values that a config line sets, and the defaults of the other fields."""
    values = default_fields(fields)
    for field in fields:
        if field.key:
            values[field.name] = options.take(field.key, field.codec.parse, field.default)
    return values
