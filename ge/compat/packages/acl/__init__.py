"""pyACL: AscendCL for Python, as calls into the same libascendcl that C programs link."""

from __future__ import annotations

import ctypes
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from . import mdl as mdl
from . import op as op
from . import rt as rt
from . import util as util
from ._binding import (
    INVALID_PARAM,
    OUT_I32,
    POINTER,
    SIZE,
    TEXT,
    Out,
    array,
    bind,
    i32,
    pointer,
    real,
    shape,
    size,
    text,
    u16,
    u32,
)

_RANGE = ctypes.c_int64 * 2

_init = bind("aclInit", text)
_app_log = bind("aclAppLog", i32, text, text, u32, text, text, gives=None)


def init(config_path: Any = None, /) -> Any:
    return _init(config_path)


def app_log(level: int, message: str, /) -> None:
    caller = sys._getframe(1)
    _app_log(
        level, caller.f_code.co_name, caller.f_code.co_filename, caller.f_lineno, "%s", message
    )


finalize = bind("aclFinalize")
get_version = bind("aclrtGetVersion", OUT_I32, OUT_I32, OUT_I32)
get_soc_name = bind("aclrtGetSocName", gives=TEXT)
get_recent_err_msg = bind("aclGetRecentErrMsg", gives=TEXT)
data_type_size = bind("aclDataTypeSize", i32, gives=SIZE)
float16_to_float = bind("aclFloat16ToFloat", u16, gives=ctypes.c_float)
float_to_float16 = bind("aclFloatToFloat16", real, gives=ctypes.c_uint16)

create_data_buffer = bind("aclCreateDataBuffer", pointer, size, gives=POINTER)
destroy_data_buffer = bind("aclDestroyDataBuffer", pointer)
update_data_buffer = bind("aclUpdateDataBuffer", pointer, pointer, size)
get_data_buffer_addr = bind("aclGetDataBufferAddr", pointer, gives=POINTER)
get_data_buffer_size = bind("aclGetDataBufferSize", pointer, gives=ctypes.c_uint32)
get_data_buffer_size_v2 = bind("aclGetDataBufferSizeV2", pointer, gives=SIZE)

create_tensor_desc = bind("aclCreateTensorDesc", i32, shape, i32, gives=POINTER)
destroy_tensor_desc = bind("aclDestroyTensorDesc", pointer, gives=None)
get_tensor_desc_type = bind("aclGetTensorDescType", pointer)
get_tensor_desc_format = bind("aclGetTensorDescFormat", pointer)
get_tensor_desc_size = bind("aclGetTensorDescSize", pointer, gives=SIZE)
get_tensor_desc_element_count = bind("aclGetTensorDescElementCount", pointer, gives=SIZE)
get_tensor_desc_num_dims = bind("aclGetTensorDescNumDims", pointer, gives=SIZE)
get_tensor_desc_dim = bind("aclGetTensorDescDim", pointer, size, gives=ctypes.c_int64)
get_tensor_desc_dim_v2 = bind("aclGetTensorDescDimV2", pointer, size, Out(ctypes.c_int64))
get_tensor_desc_name = bind("aclGetTensorDescName", pointer, gives=TEXT)
set_tensor_desc_name = bind("aclSetTensorDescName", pointer, text, gives=None)
set_tensor_format = bind("aclSetTensorFormat", pointer, i32)
set_tensor_shape = bind("aclSetTensorShape", pointer, shape)
set_tensor_origin_format = bind("aclSetTensorOriginFormat", pointer, i32)
set_tensor_origin_shape = bind("aclSetTensorOriginShape", pointer, shape)
set_tensor_const = bind("aclSetTensorConst", pointer, pointer, size)
set_tensor_place_ment = bind("aclSetTensorPlaceMent", pointer, i32)

_get_dim_range = bind("aclGetTensorDescDimRange", pointer, size, size, Out(_RANGE, list))


def get_tensor_desc_dim_range(desc: int, index: int, count: int, /) -> Any:
    return _get_dim_range(desc, index, 2) if count >= 2 else ([], INVALID_PARAM)


def _ranges(pairs: Sequence[Sequence[int]]) -> tuple[Any, ...]:
    bounds = (bound for low, high in pairs for bound in (low, high))
    return ctypes.c_size_t(len(pairs)), array(ctypes.c_int64, bounds)


set_tensor_shape_range = bind("aclSetTensorShapeRange", pointer, _ranges)


def __getattr__(name: str) -> NoReturn:
    reason = ": GE has no DVPP" if name in ("media", "himpi") else ""
    raise AttributeError(f"module 'acl' has no attribute {name!r}{reason}")
