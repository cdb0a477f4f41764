"""GraphEngine's protobuf messages, built at import in a private descriptor pool.

A field reads `number name:type`, with `[]` after the name if it repeats and `?` if it belongs to
the message's oneof; no type means uint32. Maps are declared as the repeated entries that they
are on the wire, which keeps their order in our hands. Enums are declared as int32, except for
text dumps, which spell out their names.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

_GE_PROTO = {
    "AttrEntry": "1 key:string, 2 value:AttrDef",
    "AttrDef": """1 list?:ListValue, 2 s?:bytes, 3 i?:int64, 4 f?:float, 5 b?:bool, 7 bt?:bytes,
        10 func?:NamedAttrs, 11 td?:TensorDescriptor, 12 t?:TensorDef, 13 g?:GraphDef,
        14 list_list_int?:ListListInt, 15 dt?:int64, 16 list_list_float?:ListListFloat""",
    "ListValue": """2 s[]:bytes, 3 i[]:int64, 4 f[]:float, 5 b[]:bool, 7 bt[]:bytes,
        8 td[]:TensorDescriptor, 9 t[]:TensorDef, 10 g[]:GraphDef, 11 na[]:NamedAttrs,
        12 dt[]:int64, 20 val_type:int32""",
    "ListListInt": "1 list_list_i[]:ListInt",
    "ListInt": "1 list_i[]:int64",
    "ListListFloat": "1 list_list_f[]:ListFloat",
    "ListFloat": "1 list_f[]:float",
    "NamedAttrs": "1 name:string, 2 attr[]:AttrEntry",
    "ShapeDef": "1 dim[]:int64",
    "TensorDescriptor": """1 name:string, 2 dtype:int32, 3 shape:ShapeDef, 4 layout:string,
        5 attr[]:AttrEntry, 9 has_out_attr:bool, 10 size:int64, 11 weight_size:int64,
        18 data_offset:int64""",
    "TensorDef": "1 desc:TensorDescriptor, 2 data:bytes",
    "OpDef": """1 name:string, 2 type:string, 5 input[]:string, 10 attr[]:AttrEntry,
        20 has_out_attr:bool, 21 id:int64, 22 stream_id:int64, 28 input_i[]:int64,
        29 output_i[]:int64, 30 workspace[]:int64, 31 workspace_bytes[]:int64,
        32 is_input_const[]:bool, 33 input_desc[]:TensorDescriptor,
        34 output_desc[]:TensorDescriptor, 35 subgraph_name[]:string""",
    "GraphDef": "1 name:string, 5 output[]:string, 6 op[]:OpDef, 11 attr[]:AttrEntry",
    "ModelDef": """1 name:string, 2 version, 3 custom_version:string, 7 graph[]:GraphDef,
        11 attr[]:AttrEntry""",
}

_DOMI = {
    "ModelTaskDef": "10 task[]:TaskDef",
    "TaskDef": """2 type, 10 stream_id, 11 event_id, 20 kernel:KernelDef, 21 kernel_ex:KernelExDef,
        25 kernel_hccl:KernelHcclDef, 28 log_timestamp:LogTimeStampDef,
        31 memcpy_async:MemcpyAsyncDef, 32 stream_switch:StreamSwitchDef,
        33 stream_active:StreamActiveDef, 34 private_def:bytes,
        36 stream_switch_n:StreamSwitchNDef, 37 label_set:LabelDef, 38 label_goto_ex:LabelDef,
        39 label_switch_by_index:LabelSwitchByIndexDef,
        40 kernel_with_handle:KernelDefWithHandle""",
    "KernelDefWithHandle": """1 context:KernelContext, 11 dev_func:string, 12 block_dim,
        13 args_size, 14 args:bytes""",
    "KernelDef": """1 context:KernelContext, 10 stub_func:string, 11 block_dim, 12 args_size,
        13 args:bytes, 14 sm_desc:bytes, 15 flowtable:bytes, 16 so_name:string,
        17 kernel_name:string, 18 kernel_ext_info:bytes, 19 kernel_ext_info_size""",
    "KernelContext": """1 kernel_type, 2 op_id, 3 kernel_func_id, 4 op_index, 5 is_flowtable:bool,
        6 args_offset:bytes, 7 args_count, 8 origin_op_index[]""",
    "KernelExDef": """1 flags, 4 op_index, 12 args_size, 13 args:bytes, 14 task_info:bytes,
        15 task_info_size, 16 kernel_ext_info:bytes, 17 kernel_ext_info_size""",
    "KernelHcclDef": "8 op_index, 9 hccl_type:string",
    "LogTimeStampDef": "1 logid:uint64, 2 notify:bool, 3 flat",
    "MemcpyAsyncDef": """1 dst:uint64, 2 dst_max:uint64, 3 src:uint64, 4 count:uint64, 5 kind,
        6 op_index""",
    "StreamSwitchDef": """1 op_index, 2 true_stream_id, 3 value:int64, 4 value_ptr:uint64,
        5 data_type""",
    "StreamActiveDef": "1 op_index, 2 active_stream_id",
    "StreamSwitchNDef": """1 op_index, 2 size, 3 target_value[]:int64, 4 true_stream_id[],
        5 element_size, 6 data_type""",
    "LabelDef": "1 op_index, 2 label_id, 3 model_id",
    "LabelSwitchByIndexDef": "1 op_index, 2 label_max",
}

# Each enum's names, numbered from 0.
_ENUMS = {
    "DataType": """UNDEFINED FLOAT FLOAT16 INT8 UINT8 INT16 UINT16 INT32 INT64 UINT32 UINT64 BOOL
        DOUBLE STRING DUAL_SUB_INT8 DUAL_SUB_UINT8 COMPLEX64 COMPLEX128 QINT8 QINT16 QINT32 QUINT8
        QUINT16 RESOURCE STRING_REF DUAL VARIANT BF16 INT4 UINT1 INT2 UINT2 COMPLEX32""",
    "ListValueType": """NONE STRING INT FLOAT BOOL BYTES TENSOR_DESC TENSOR GRAPH NAMED_ATTRS
        DATA_TYPE""",
}
_ENUM_PREFIXES = {"DataType": "DT_", "ListValueType": "VT_LIST_"}


def _add_field(message: descriptor_pb2.DescriptorProto, package: str, text: str) -> None:
    number, declaration = text.split()
    name, _, kind = declaration.partition(":")
    field = message.field.add(name=name.rstrip("[]?"), number=int(number))
    field.label = field.LABEL_REPEATED if name.endswith("[]") else field.LABEL_OPTIONAL
    if kind[:1].isupper():
        field.type = field.TYPE_ENUM if kind in _ENUMS else field.TYPE_MESSAGE
        field.type_name = f".{package}.{kind}"
    else:
        field.type = getattr(field, f"TYPE_{(kind or 'uint32').upper()}")
    if name.endswith("?"):
        field.oneof_index = 0


def _message_class(
    package: str, messages: dict[str, str], root: str, enums: Iterable[str] = ()
) -> Any:
    file = descriptor_pb2.FileDescriptorProto(name=package, package=package, syntax="proto3")
    for name in enums:
        values = file.enum_type.add(name=name).value
        for number, value in enumerate(_ENUMS[name].split()):
            values.add(name=_ENUM_PREFIXES[name] + value, number=number)
    for name, fields in messages.items():
        message = file.message_type.add(name=name)
        if "?" in fields:
            message.oneof_decl.add(name="value")
        for field in fields.split(","):
            _add_field(message, package, field)
    _POOL.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(_POOL.FindMessageTypeByName(f"{package}.{root}"))


@cache
def text_dump_class() -> Any:
    """A ModelDef that also has a GraphDef's fields, since a dump may be either."""
    messages = {
        name: fields.replace("dtype:int32", "dtype:DataType").replace(
            "val_type:int32", "val_type:ListValueType"
        )
        for name, fields in _GE_PROTO.items()
    }
    messages["ModelDef"] += ", 5 output[]:string, 6 op[]:OpDef"
    return _message_class("ge.text", messages, "ModelDef", _ENUMS)


_POOL: Any = descriptor_pool.DescriptorPool()
ModelDef = _message_class("ge.proto", _GE_PROTO, "ModelDef")
ModelTaskDef = _message_class("domi", _DOMI, "ModelTaskDef")
