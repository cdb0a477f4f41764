"""An `.om` file from the vendor's compiler, in any of its three header variants."""

from __future__ import annotations

import struct

import numpy as np

from ge import limits
from ge.errors import UnsupportedError
from ge.model.ge_model import VENDOR, GeModel
from ge.model.om import container
from ge.model.om.container import Partition
from ge.model.om.foreign import read_foreign
from ge.model.om.schema import ModelDef
from ge.model.om.side_tables import read_kernel_store
from ge.model.om.task_def import read_tasks
from ge.model.tasks import KernelType

# Header size, version; 32-bit body length, encryption; model count; 64-bit body length.
_HEADER = struct.Struct("<4xII 64x IB 75x I 24x Q 64x")
_FIRST_WITH_COUNT = 0x20000000


def read_vendor_file(file: memoryview) -> GeModel:
    """Any further models in the file become the first one's segments, with their own weights."""
    header_size, version, short_length, encrypted, count, length = _HEADER.unpack_from(file)
    if encrypted:
        raise UnsupportedError("the file is encrypted", remedy="compile it without encryption")
    if header_size != _HEADER.size:
        raise container.damaged(f"the file is corrupt: its header claims {header_size} bytes")
    is_counted = version >= _FIRST_WITH_COUNT
    is_wide = is_counted and length != 0
    container.check_length(file, length if is_wide else short_length)
    body = file[_HEADER.size :]
    tables = container.read_tables(body, max(count, 1) if is_counted else 1, is_wide=is_wide)
    root, *segments = (_model({kind: body[span] for kind, span in t.items()}) for t in tables)
    root.segments = segments
    return root


def _model(partitions: dict[int, memoryview]) -> GeModel:
    def partition(kind: Partition) -> memoryview:
        return partitions.get(kind, memoryview(b""))

    limits.MESSAGE_BYTES.check(len(partitions[Partition.MODEL_DEF]), "the graph")
    model = read_foreign(ModelDef.FromString(bytes(partitions[Partition.MODEL_DEF])))
    if not model.graphs:
        raise container.damaged("the file is corrupt: it holds no graph")
    model.attrs[VENDOR] = True
    model.weights = np.frombuffer(partition(Partition.WEIGHTS_DATA), np.uint8)
    model.binaries = read_kernel_store(partition(Partition.TBE_KERNELS))
    model.libraries = read_kernel_store(partition(Partition.CUST_AICPU_KERNELS))
    model.tasks = read_tasks(partition(Partition.TASK_INFO))
    for context in (task.kernel.context for task in model.tasks if task.kernel):
        # The first generation's built-in kernels name their op only among the original ones.
        if context.kernel_type == KernelType.CCE_AI_CORE and context.origin_op_index:
            context.op_index = context.op_index or context.origin_op_index[0]
    return model
