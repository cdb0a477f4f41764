"""The tables of docs/operators.md. `python -m tests.onnx.operator_table` rewrites them."""

import re
import textwrap
from collections import defaultdict
from pathlib import Path

import onnx

import ge
from ge.frontend.onnx.contributed.domain import DOMAIN
from ge.frontend.onnx.converter import CONVERTERS
from ge.frontend.onnx.functions import has_body
from ge.frontend.onnx.refusals import REFUSED, reason_for
from ge.ops.base import CUSTOM_PREFIX, _registry
from tests.onnx.cases import CASES
from tests.onnx.support import Input, host_tasks, one_node

PAGE = Path(__file__).parents[2] / "docs/operators.md"
NATIVE, REFERENCE, FUNCTION = "Native kernels, or no task", "AI_CPU", "As their ONNX function body"
SEQUENCES = "At compile time or on the host: see [Sequences](#sequences)"
HOST = "On the host, between [segments](streams-and-memory.md#segments)"

_X = Input("n", 4)
# Operators that ONNX Runtime cannot check, and so have no case: operands and attributes.
_OTHER_EXAMPLES = {
    "LinearAttention": (
        [Input(1, 2, 4)] * 3,
        {"outputs": 2, "q_num_heads": 1, "kv_num_heads": 1, "update_rule": "linear"},
    ),
    **dict.fromkeys(("Expm1", "Log1p", "Swish"), ([_X], {})),
    **dict.fromkeys(("RandomNormalLike", "RandomUniformLike"), ([_X], {})),
    **dict.fromkeys(("Bernoulli", "Multinomial"), ([_X], {})),
    **dict.fromkeys(("Optional", "OptionalGetElement", "OptionalHasElement"), ([_X], {})),
    **dict.fromkeys(("RandomNormal", "RandomUniform"), ([], {"shape": [2]})),
    "BitCast": ([_X], {"to": onnx.TensorProto.INT32}),
    "CumProd": ([_X, 0], {}),
    "DequantizePacked": ([Input(18, dtype="uint8")], {"format": "gguf:q4_0", "shape": [32]}),
}
_CONTROL_FLOW = ("If", "Loop", "Scan")  # as label and branch tasks


def _measured(op_type):
    """By compiling the operator's first case."""
    if case := next((case for case in CASES if case.op_type == op_type), None):
        model, _ = one_node(op_type, case.operands, **case.attrs)
    else:
        operands, attrs = _OTHER_EXAMPLES[op_type]
        since = onnx.defs.get_schema(op_type).since_version
        model, _ = one_node(op_type, operands, opset=since, **attrs)
    compiled = ge.compile(model)
    if compiled._open().ge_model.is_host_program:
        return HOST
    return REFERENCE if host_tasks(compiled) else NATIVE


def _status(schema):
    if "Sequence" in schema.name and schema.name != "ReverseSequence":
        return SEQUENCES
    if schema.name in CONVERTERS:
        return NATIVE if schema.name in _CONTROL_FLOW else _measured(schema.name)
    if has_body(schema) and schema.name not in REFUSED:
        return FUNCTION
    return f"Refused: {reason_for('', schema.name)}"


def onnx_table():
    groups = defaultdict(list, {NATIVE: [], REFERENCE: [], HOST: [], SEQUENCES: [], FUNCTION: []})
    for schema in sorted(onnx.defs.get_all_schemas(), key=lambda schema: schema.name):
        if not schema.domain:
            groups[_status(schema)].append(schema.name)
    rows = (f"| {status} | {', '.join(names)} |" for status, names in groups.items())
    title = f"| How they run | Operators, up to opset {onnx.defs.onnx_opset_version()} |"
    return "\n".join([title, "|---|---|", *rows])


def contributed_list():
    names = sorted(name.removeprefix(DOMAIN) for name in CONVERTERS if name.startswith(DOMAIN))
    return textwrap.fill(", ".join(names) + ".", 100)


def stored_table():
    groups = defaultdict(list)
    for name, op in sorted(_registry.items()):
        if op.__module__.startswith("ge.ops.") and not name.startswith(CUSTOM_PREFIX):
            groups[op.__module__].append(name)
    rows = (
        f"| `{module.replace('.', '/')}.py` | {', '.join(names)} |"
        for module, names in sorted(groups.items())
    )
    return "\n".join(["| Defined in | Op types |", "|---|---|", *rows])


def current_page():
    page = PAGE.read_text()
    tables = {"onnx": onnx_table(), "contributed": contributed_list(), "stored": stored_table()}
    for name, table in tables.items():
        page = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{table}\n\2", page)
    return page


if __name__ == "__main__":
    PAGE.write_text(current_page())
