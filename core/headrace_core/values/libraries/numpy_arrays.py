"""numpy's arrays, scalars and dtypes. An array is its dtype, its shape and its items in C order."""

import math
from functools import partial
from typing import Any

import numpy as np

from headrace_core.values.libraries.formats import Format
from headrace_core.values.wire import Buffer

_X87_BYTES = 10
_X87_MANTISSA = 63


def lower_array(array: Any) -> list[Any]:
    return [_lower_dtype(array.dtype), list(array.shape), _lower_items(np.asarray(array))]


def build_array(payload: list[Any]) -> Any:
    """The array owns its memory, so it is writable."""
    dtype, shape, items = payload
    return _build_items(_build_dtype(dtype), tuple(shape), items)


def _lower_dtype(dtype: Any) -> Any:
    if dtype.kind == "T":
        return {"text": {name: getattr(dtype, name) for name in ("na_object", "coerce") if hasattr(dtype, name)}}
    parts: dict[str, Any]
    if dtype.names is not None:
        fields = [dtype.fields[name] for name in dtype.names]
        parts = {
            "names": list(dtype.names),
            "formats": [_lower_dtype(field[0]) for field in fields],
            "offsets": [field[1] for field in fields],
            "titles": [field[2] if len(field) > 2 else None for field in fields],
            "itemsize": dtype.itemsize,
            "aligned": dtype.isalignedstruct,
            "record": dtype.type is np.record,
        }
    elif dtype.subdtype:
        parts = {"base": _lower_dtype(dtype.base), "shape": list(dtype.shape)}
    elif np.dtype(dtype.str) == dtype:
        parts = {"base": dtype.str, "shape": []}
        if not dtype.metadata:
            return dtype.str
    else:
        raise ValueError(f"the dtype {dtype} is not one of numpy's own")
    return parts | {"metadata": dict(dtype.metadata or {})}


def _build_dtype(payload: Any) -> Any:
    if type(payload) is str:
        return np.dtype(payload)
    if "text" in payload:
        return np.dtypes.StringDType(**payload["text"])
    if "base" in payload:
        dtype = np.dtype((_build_dtype(payload["base"]), tuple(payload["shape"])))
    else:
        layout = {key: payload[key] for key in ("names", "offsets", "titles", "itemsize", "aligned")}
        dtype = np.dtype(layout | {"formats": list(map(_build_dtype, payload["formats"]))})
        dtype = np.dtype((np.record, dtype)) if payload["record"] else dtype
    return np.dtype(dtype, metadata=payload["metadata"]) if payload["metadata"] else dtype


def _lower_items(array: Any) -> Any:
    dtype = array.dtype
    if dtype.names is not None:
        # Field by field, since the padding between fields holds whatever was in that memory before.
        return [_lower_items(array[name]) for name in dtype.names]
    if dtype.kind in "OT":
        return array.ravel().tolist()
    if not array.nbytes:
        return Buffer(b"")
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8)
    if dtype.char in "gG" and dtype.isnative and (info := np.finfo(dtype)).nmant == _X87_MANTISSA:
        # On x86 a long double has padding too.
        raw = raw.copy()
        raw.reshape(-1, info.dtype.itemsize)[:, _X87_BYTES:] = 0
    return Buffer(raw)


def _build_items(dtype: Any, shape: tuple[int, ...], items: Any) -> Any:
    if dtype.names is not None:
        parts = [(name, dtype[name], part) for name, part in zip(dtype.names, items, strict=True)]
        fields = {name: _build_items(kind.base, shape + kind.shape, part) for name, kind, part in parts}
        array = np.zeros(shape, dtype)
        for name, field in fields.items():
            array[name] = field
        return array
    if dtype.kind == "O":
        # `np.array` would turn items that are lists into another dimension.
        return np.fromiter(items, dtype, len(items)).reshape(shape)
    if dtype.kind == "T":
        return np.array(items, dtype).reshape(shape)
    if not math.prod(shape) * dtype.itemsize:
        return np.ndarray(shape, dtype)
    return np.frombuffer(items.view, dtype).reshape(shape).copy()


def _lower_masked(array: Any) -> list[Any]:
    mask = None if array.mask is np.ma.nomask else lower_array(array.mask)
    # The default is left out: for a narrow dtype it is out of range, and numpy would refuse to be given it.
    fill, usual = (lower_array(np.asarray(each.fill_value)) for each in (array, np.ma.empty(0, array.dtype)))
    return [lower_array(array.data), mask, None if fill == usual else fill, bool(array.hardmask)]


def _build_masked(payload: list[Any]) -> Any:
    data, mask, fill, hard = payload
    mask = build_array(mask) if mask else np.ma.nomask
    fill = build_array(fill)[()] if fill else None
    return np.ma.MaskedArray(build_array(data), mask, fill_value=fill, hard_mask=hard, shrink=False)


def _scalar_format(cls: Any) -> Format:
    name = f"numpy:{cls.__name__.rstrip('_')}"
    if cls is np.str_:  # an array would drop the NULs at its end
        return Format(name, cls, str.__str__, cls, str.__str__, read=cls)
    if cls is np.bytes_:
        return Format(name, cls, bytes, cls, bytes)

    def build(payload: list[Any]) -> Any:
        value = build_array(payload)[()]
        return value if type(value) is cls else cls(value)  # `longlong` and `int64` have one dtype

    return Format(name, cls, lambda value: lower_array(np.asarray(value)), build, _plain, read=partial(_read, cls))


def _read(cls: Any, data: Any) -> Any:
    """numpy would cut 2.5 down to 2, and take any text for True."""
    kind = np.dtype(cls).kind
    wanted = {"b": (bool,), "i": (int, float), "u": (int, float), "f": (int, float), "M": (str,)}.get(kind, ())
    if type(data) not in wanted or (kind in "iu" and int(cls(data)) != data):
        raise ValueError(data)
    return cls(data)


def _read_array(data: Any) -> Any:
    if type(data) is not list:
        raise ValueError(data)
    return np.array(data)


def _plain(value: Any) -> Any:
    if isinstance(value, np.ma.MaskedArray) and not value.ndim:
        return value[()]
    if value.ndim:
        # `tolist` would give records as tuples, and some dates as counts of nanoseconds.
        return list(value) if value.dtype.kind in "VmM" and not isinstance(value, np.matrix) else value.tolist()
    if value.dtype.names is not None:
        return {name: value[name] for name in value.dtype.names}
    if value.dtype.kind in "mM":
        return None if np.isnat(value) else str(value)
    if value.dtype.kind in "fc":  # by its own shortest digits, so that a float32 0.1 prints as 0.1
        return float(str(value)) if value.dtype.kind == "f" else complex(value)
    return value.item()


def _summary(array: Any) -> str:
    dtype = "records" if array.dtype.names else array.dtype
    return f"{type(array).__name__}({'x'.join(map(str, array.shape)) or 1} of {dtype})"


def _view_format(cls: Any) -> Format:
    return _array(f"numpy:{cls.__name__}", cls, lower_array, lambda payload: build_array(payload).view(cls))


def _texts(array: Any) -> list[Any]:
    return [array.tolist()] if array.dtype.kind in "OTUV" else []


_array = partial(Format, plain=_plain, summary=_summary, indexed=True, items=list, texts=_texts)
_SCALARS = {np.dtype(code).type for code in np.typecodes["All"]} - {np.object_} | {np.record}

FORMATS = [
    _array("numpy:ndarray", np.ndarray, lower_array, build_array, read=_read_array),
    _array("numpy:MaskedArray", np.ma.MaskedArray, _lower_masked, _build_masked),
    *map(_view_format, (np.recarray, np.matrix)),
    *map(_scalar_format, _SCALARS),
    Format("numpy:masked", type(np.ma.masked), lambda _: None, lambda _: np.ma.masked, lambda _: None),
    Format("numpy:dtype", np.dtype, _lower_dtype, _build_dtype, family=True),
]
