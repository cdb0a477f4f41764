"""The facts of `ge inspect --json`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from ge.dtypes import DataType, ValueKind, to_numpy
from ge.model.descs import UNKNOWN_DIM, UNKNOWN_RANK, OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.shapes import Opcode, Reg
from ge.tools.inspection.sizing import Sized
from ge.tools.ops import AI_CPU, all_ops, fusions, kernel_name, op_index, sources_of, task_name
from ge.tools.tensors import kept_tensors, removed_tensors

Facts = dict[str, Any]


def tally(names: Iterable[str]) -> dict[str, int]:
    return dict(Counter(names).most_common())


def dtype_name(dtype: DataType) -> str:
    try:
        return to_numpy(dtype).name
    except KeyError:
        return _type_name(dtype).lower()


def _type_name(dtype: DataType) -> str:
    return getattr(dtype, "name", str(dtype))


def port_facts(name: str, kind: ValueKind, tensor: Facts, format: str) -> Facts:
    """A reader that knows only tensors must not take a sequence or an optional value for one."""
    if kind is not ValueKind.TENSOR:
        outer = {"dtype": kind.split()[0], "data_type": "UNDEFINED", "shape": None}
        tensor = outer | {"kind": kind.value, "item": tensor}
    return {"name": name, **tensor, "format": format}


def graph_facts(model: GeModel) -> Facts:
    """What any graph in GE's own format has."""
    ops = [op for part in (model, *model.segments) for op in all_ops(part).values()]
    symbols = {
        Reg(index): model.shapes.symbols[a]
        for index, (opcode, a, _) in enumerate(model.shapes.instructions)
        if opcode == Opcode.SYMBOL and 0 <= a < len(model.shapes.symbols)
    }

    def port(name: str, desc: TensorDesc) -> Facts:
        shape = [
            symbols.get(dim) if isinstance(dim, Reg) else None if dim == UNKNOWN_DIM else dim
            for dim in desc.shape
        ]
        known = None if tuple(shape) == UNKNOWN_RANK else shape
        tensor = {"dtype": dtype_name(desc.dtype), "data_type": _type_name(desc.dtype)}
        return port_facts(name, model.kind_of(desc), tensor | {"shape": known}, desc.format)

    return {
        "name": model.name,
        "nodes": len(ops),
        "op_types": tally(op.type for op in ops),
        "inputs": [
            port(op.name, desc)
            for op in model.data_ops()
            for desc in (op.input_descs or op.output_descs)[:1]
        ],
        "outputs": [port(desc.name, desc) for op in model.output_ops() for desc in op.input_descs],
        "fused": [
            {"name": op.name, "type": op.type, "sources": sources_of(op)} for op in fusions(ops)
        ],
    }


def compiled_facts(model: GeModel, parts: Sequence[Sized]) -> Facts:
    """A model of several segments has the sums of theirs, since all are loaded at once."""
    plans = [*map(_plan_facts, parts)]
    facts = graph_facts(model)
    for key in ("streams", "events", "memory_size"):
        facts[key] = sum(plan[key] for plan in plans)
    facts |= {
        "weight_size": model.weights.size,
        "dims": {name: size for part in parts for name, size in part.dims.items()},
        "tasks": tally(task_name(task) for part in parts for task in part.model.tasks),
        "ai_cpu": [op for plan in plans for op in plan["ai_cpu"]],
    }
    for key in ("atc_version", "soc_version"):
        if version := model.attrs.get(key):
            facts[key] = str(version)
    if model.is_host_program:
        passive = ("Data", "Const", "NetOutput", "Segment")
        facts["segments"] = plans
        facts["host_ops"] = [_named(op) for op in all_ops(model).values() if op.type not in passive]
    if not model.is_vendor:
        removed = [name for name, node in removed_tensors(model).items() if node is not None]
        facts["tensors"] = {"kept": kept_tensors(model), "removed": removed}
    return facts


def _plan_facts(part: Sized) -> Facts:
    model, ops = part.model, all_ops(part.model)
    on_ai_cpu = (op_index(task) for task in model.tasks if kernel_name(task, None) == AI_CPU)
    return {
        "name": model.name,
        "nodes": len(ops),
        "streams": part.count("stream_num"),
        "events": part.count("event_num"),
        "memory_size": part.count("memory_size"),
        "dims": part.dims,
        "tasks": tally(map(task_name, model.tasks)),
        "ai_cpu": [_named(ops[index]) for index in dict.fromkeys(on_ai_cpu) if index in ops],
    }


def _named(op: OpDesc) -> Facts:
    return {"name": op.name, "type": op.type}
