"""Single operators. A list needs no count."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from functools import partial
from typing import Any

from ._binding import (
    INVALID_PARAM,
    OUT_POINTER,
    POINTER,
    array,
    bind,
    counted,
    encode,
    flag,
    handles,
    i32,
    i64,
    pointer,
    pointers,
    real,
    shape,
    size,
    text,
)


def _rows(rows: Sequence[Sequence[int]]) -> tuple[Any, ...]:
    """The array of pointers keeps the rows alive."""
    table = array(ctypes.POINTER(ctypes.c_int64), rows, partial(array, ctypes.c_int64))
    return ctypes.c_int(len(rows)), array(ctypes.c_int, map(len, rows)), table


create_attr = bind("aclopCreateAttr", gives=POINTER)
destroy_attr = bind("aclopDestroyAttr", pointer, gives=None)
set_attr_bool = bind("aclopSetAttrBool", pointer, text, flag)
set_attr_int = bind("aclopSetAttrInt", pointer, text, i64)
set_attr_float = bind("aclopSetAttrFloat", pointer, text, real)
set_attr_string = bind("aclopSetAttrString", pointer, text, text)
set_attr_data_type = bind("aclopSetAttrDataType", pointer, text, i32)
set_attr_list_bool = bind("aclopSetAttrListBool", pointer, text, counted(ctypes.c_uint8, bool))
set_attr_list_int = bind("aclopSetAttrListInt", pointer, text, shape)
set_attr_list_float = bind("aclopSetAttrListFloat", pointer, text, counted(ctypes.c_float, float))
set_attr_list_string = bind(
    "aclopSetAttrListString", pointer, text, counted(ctypes.c_char_p, encode)
)
set_attr_list_list_int = bind("aclopSetAttrListListInt", pointer, text, _rows)

# The type, the descriptions and buffers of the inputs, those of the outputs, and the attributes.
_OP = text, handles, pointers, handles, pointers, pointer
_SIGNATURE = text, handles, handles, pointer  # the same without buffers
_HOW = i32, i32, text  # the engine, the kind of op, and its path

set_model_dir = bind("aclopSetModelDir", text)
load = bind("aclopLoad", pointer, size)
execute = bind("aclopExecute", *_OP, pointer)
execute_v2 = bind("aclopExecuteV2", *_OP, pointer)
create_handle = bind("aclopCreateHandle", *_SIGNATURE, OUT_POINTER)
execute_with_handle = bind("aclopExecWithHandle", pointer, handles, handles, pointer)
destroy_handle = bind("aclopDestroyHandle", pointer, gives=None)
cast = bind("aclopCast", pointer, pointer, pointer, pointer, flag, pointer)

_compiler = partial(bind, library="acl_op_compiler")
compile = _compiler("aclopCompile", *_SIGNATURE, *_HOW)
compile_and_execute = _compiler("aclopCompileAndExecute", *_OP, *_HOW, pointer)

_infer_shape = bind("aclopInferShape", text, handles, pointers, handles, pointer)


def infer_shape(
    type: str, descs: Any, inputs: Any, count: int, output_descs: Any, attr: int, /
) -> Any:
    if count != len(output_descs):
        return INVALID_PARAM
    return _infer_shape(type, descs, inputs, output_descs, attr)
