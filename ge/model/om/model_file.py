"""Saving a GeModel to a file, and mapping one back."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from ge import limits
from ge.errors import GeError, ModelError, quote
from ge.files import Path, file_name, map_file, write_atomically
from ge.model.ge_model import GeModel
from ge.model.heap import collection_paused
from ge.model.om import container
from ge.model.om.container import MALFORMED, Partition
from ge.model.om.model_def import read_model_def, write_model_def
from ge.model.om.side_tables import read_kernel_store, write_inout_info, write_kernel_store
from ge.model.om.task_def import read_tasks, write_tasks


def save(model: GeModel, path: Path) -> None:
    """Write a model. The file appears whole or not at all, and equal models give equal bytes."""
    name = file_name(path)
    try:
        with collection_paused():
            models = [_partitions(model), *(_partitions(s, is_root=False) for s in model.segments)]
    except MALFORMED as error:
        raise ModelError(f"the model cannot be saved: {error}") from error
    write_atomically(name, container.pack(model.name, models))


def load(path: Path, *, verify: bool = True) -> GeModel:
    """Read a model, whose weights stay in the mapped file. `verify` checks their checksum too."""
    name = file_name(path)
    file = map_file(name)
    try:
        if container.is_ours(file) and verify:  # only now is it worth reading whole
            file = map_file(name, populate=True)
        return parse(file, verify=verify)
    except GeError as error:
        error.at(f"file {quote(name)}")
        raise


def parse(file: memoryview, *, verify: bool = True) -> GeModel:
    """The model in a file's bytes, ours or a vendor's. Its weights are a view of them."""
    try:
        with collection_paused():
            if not container.is_ours(file):
                from ge.model.om.vendor_file import read_vendor_file

                return read_vendor_file(file)
            root, *segments = container.unpack(file, verify_weights=verify)
            weights = np.frombuffer(root[Partition.WEIGHTS_DATA], np.uint8)
            model = _model(root, weights)
            model.segments = [_model(partitions, weights) for partitions in segments]
            return model
    except MALFORMED as error:
        raise container.damaged(f"the file is malformed: {error!r:.300}") from error


def _partitions(model: GeModel, is_root: bool = True) -> dict[Partition, memoryview]:
    parts = {
        Partition.MODEL_INOUT_INFO: memoryview(write_inout_info(model)),
        Partition.MODEL_DEF: memoryview(write_model_def(model)),
        Partition.WEIGHTS_DATA: np.ascontiguousarray(model.weights).view(np.uint8).data,
    }
    if not is_root:
        del parts[Partition.MODEL_INOUT_INFO], parts[Partition.WEIGHTS_DATA]
    if model.binaries:
        parts[Partition.TBE_KERNELS] = memoryview(write_kernel_store(model.binaries))
    if model.libraries:
        parts[Partition.CUST_AICPU_KERNELS] = memoryview(write_kernel_store(model.libraries))
    parts[Partition.TASK_INFO] = memoryview(write_tasks(model.tasks))
    largest = max(len(parts[Partition.MODEL_DEF]), len(parts[Partition.TASK_INFO]))
    if largest > limits.MESSAGE_BYTES.most:
        raise ValueError("its graph or its tasks take more than protobuf's limit of 2 GiB")
    return parts


def _model(partitions: dict[int, memoryview], weights: NDArray[np.uint8]) -> GeModel:
    nothing = memoryview(b"")
    model = read_model_def(partitions[Partition.MODEL_DEF])
    model.tasks = read_tasks(partitions[Partition.TASK_INFO])
    model.binaries = read_kernel_store(partitions.get(Partition.TBE_KERNELS, nothing))
    model.libraries = read_kernel_store(partitions.get(Partition.CUST_AICPU_KERNELS, nothing))
    model.weights = weights
    return model
