"""One self-contained HTML page. The model reaches it only as JSON, and its script writes text."""

from __future__ import annotations

import base64
import hashlib
import json
from collections.abc import Sequence
from importlib import resources
from string import Template

from ge.model.descs import OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.tools.inspection.sizing import Sized
from ge.tools.inspection.summary import Facts, dtype_name
from ge.tools.inspection.timeline import find_buffers, lay_out
from ge.tools.ops import all_ops, kernel_name, op_index, sources_of, task_name
from ge.tools.text import typed

_SCRIPTS = "charts.js", "page.js"


def render_page(facts: Facts, model: GeModel | None, parts: Sequence[Sized]) -> bytes:
    """`parts` are the model's task lists. A graph without tasks only gets its list of ops."""
    views = [_view(part, f"Segment {index}") for index, part in enumerate(parts)]
    if model and (model.is_host_program or not parts):
        views.append(_view(Sized(model), "Host program"))
    data = json.dumps({"facts": facts, "parts": views}, separators=(",", ":"))
    script = "\n".join(map(_asset, _SCRIPTS))
    page = Template(_asset("page.html")).substitute(
        style=_asset("page.css"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=data.replace("<", "\\u003c"),  # without it, no text can end the element
    )
    return page.encode()


def _asset(name: str) -> str:
    return resources.files(__package__).joinpath("assets", name).read_text("utf-8")


def _view(part: Sized, title: str) -> Facts:
    tasks, ops = part.model.tasks, all_ops(part.model)
    position: dict[int | None, int] = {index: place for place, index in enumerate(ops)}
    steps, links = lay_out(tasks)
    return {
        "title": title,
        "dims": part.dims,
        "memory": part.count("memory_size"),
        "ops": [_op(part, op) for op in ops.values()],
        "tasks": [
            {
                "type": task_name(task),
                "stream": task.stream_id,
                "step": step,
                "event": task.event_id,
                "op": position.get(owner := op_index(task)),
                "kernel": kernel_name(task, None if owner is None else ops.get(owner)),
            }
            for task, step in zip(tasks, steps, strict=True)
        ],
        "links": links,
        "buffers": [*map(vars, find_buffers(part, steps))] if tasks else [],
    }


def _op(part: Sized, op: OpDesc) -> Facts:
    def tensor(desc: TensorDesc) -> str:
        layout = "" if desc.format == "ND" else f" {desc.format}"
        shape = (None if dim < 0 else dim for dim in part.shape(desc))
        return typed(dtype_name(desc.dtype), shape) + layout

    return {
        "name": op.name,
        "type": op.type,
        "sources": sources_of(op),
        "inputs": [*map(tensor, op.input_descs)],
        "outputs": [*map(tensor, op.output_descs)],
    }
