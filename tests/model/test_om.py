import dataclasses
import os
import struct
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ge.dtypes import DataType
from ge.errors import ArgumentError, FileError, ModelError, Status, UnsupportedError
from ge.model import om, tasks
from ge.model.descs import Edge, GraphDesc, OpDesc, TensorDesc
from ge.model.ge_model import GeModel
from ge.model.om import container
from ge.model.om.model_def import read_model_def, write_model_def
from ge.model.om.schema import ModelDef
from ge.model.shapes import Guard, Instruction, Opcode, Reg, ShapeProgram
from ge.model.tasks import KernelContext, KernelDef, TaskDef, TaskType
from ge_native.crc32c import crc32c

VERSION_1_FILE = Path(__file__).with_name("version_1.om")


def exact(value):
    """A form of a record in which equality also tells types, signs and NaNs apart."""
    if dataclasses.is_dataclass(value):
        return type(value), [exact(getattr(value, f.name)) for f in dataclasses.fields(value)]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return {key: exact(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [exact(item) for item in value]
    if isinstance(value, float):
        return float, struct.pack("d", value)
    return (type(value), value) if isinstance(value, bool | DataType) else value


def sample_model():
    """Every feature of format version 1. `version_1.om` holds this model: never change either."""
    x = TensorDesc(DataType.FLOAT, (Reg(0), 3), name="x")
    w = TensorDesc(DataType.INT64, (2, 4), "PACKED", origin_shape=(8,), data_offset=512)
    y = TensorDesc(DataType.BOOL, (), name="y\udc80", origin_shape=(Reg(0),), attrs={"k": 1})
    attrs = {
        "epsilon": 1e-5,
        "limits": [float("inf"), -0.0, float("nan"), 1e300],
        "_kernel_params": [-1, Reg(2)],
        "empty": [],
        "rows": [[1, 2], []],
        "mixed": [1, 2.5, "three", None],
        "huge": 1 << 64,
        "nested": {"type": DataType.FLOAT16, "raw": b"\0\xff", "flags": [True, False]},
        "table": np.arange(6, dtype=np.int16).reshape(2, 3),
        "nothing": np.empty((0, 2), np.float32),
        "_ge.name": "an attribute of the user's",
    }
    ops = [
        OpDesc("a:1", "Data", 0, output_descs=[x], output_offsets=[Reg(2)], attrs={"index": 0}),
        OpDesc("", "Const", 1, output_descs=[w], output_offsets=[512], attrs={"value": w}),
        OpDesc(
            *("a:1", "Odd", 2, 1, [Edge(0, 0), Edge(1, 0)], [x, w], [Reg(2), 512], [False, True]),
            *([1, 3], [1], [y], [0], [64, Reg(1)], [Reg(2), 0], ["body"], attrs),
        ),
        OpDesc("out", "NetOutput", 3, 0, [Edge(2, 0)], [y], [0], [False]),
    ]
    context = KernelContext(2, 1, 2, 2, True, b"\0\0", 1, [4, 5])
    task_list = [
        TaskDef(0, 1, kernel=KernelDef(context, "f", 2, 8, bytes(8), b"s", b"t", "l", "k", b"e")),
        TaskDef(0, kernel=KernelDef()),
        TaskDef(TaskType.EVENT_WAIT, event_id=3),
        TaskDef(5, kernel_ex=tasks.KernelExDef(1, 2, 3, b"abc", b"node", b"ext")),
        TaskDef(6, kernel_hccl=tasks.KernelHcclDef(2, "HcomAllReduce"), private_def=b"p"),
        TaskDef(12, log_timestamp=tasks.LogTimeStampDef(1 << 63, True, 1)),
        TaskDef(13, memcpy_async=tasks.MemcpyAsyncDef(1, 2, 3, 4, 5, 6)),
        TaskDef(7, stream_switch=tasks.StreamSwitchDef(1, 2, -3, 4, 1)),
        TaskDef(8, stream_active=tasks.StreamActiveDef()),
        TaskDef(20, stream_switch_n=tasks.StreamSwitchNDef(1, 2, [-1, 2], [3], 4, 1)),
        TaskDef(9, label_set=tasks.LabelDef(1, 2, 3)),
        TaskDef(24, label_goto_ex=tasks.LabelDef(3, 2, 1)),
        TaskDef(23, label_switch_by_index=tasks.LabelSwitchByIndexDef(1, 2)),
    ]
    code = [Instruction(Opcode.SYMBOL, 0), Instruction(Opcode.CONST, -4), Instruction(3, 0, 1)]
    return GeModel(
        "模型" * 9,
        [GraphDesc("root", ops, {"g": 1}), GraphDesc("body", [OpDesc("out", "NoOp", 9)])],
        task_list,
        np.arange(600).astype(np.uint8),
        ShapeProgram(["batch"], code, [Guard(Reg(2), "a node", "a cause")]),
        {"memory_size": Reg(2), "stream_num": 2},
        {"kernel": b"\x7fELF"},
        {"library": b"so", "": b""},
    )


@pytest.fixture
def saved(tmp_path):
    path = tmp_path / "model.om"
    om.save(sample_model(), path)
    return path


def partitions_of(data):
    """Reads the table as another GraphEngine tool would: by sizes alone."""
    (count,) = struct.unpack_from("<I", data, 256)
    position, found = 264 + 24 * count, {}
    for kind, _, size in struct.iter_unpack("<I4xQQ", data[264:position]):
        found[kind] = slice(position, position + size)
        position += size
    assert position == len(data)
    return found


def test_round_trip(saved):
    assert exact(om.load(saved)) == exact(sample_model())


def test_a_file_of_version_1_still_opens():
    assert exact(om.load(VERSION_1_FILE)) == exact(sample_model())


def test_an_empty_model(tmp_path):
    om.save(GeModel(), tmp_path / "m.om")
    assert exact(om.load(tmp_path / "m.om")) == exact(GeModel())


texts = st.text(st.characters(exclude_categories=()), max_size=5) | st.sampled_from(
    ["_ge.name", "_ge.regs:a", "a", "origin_shape", "value", "\ufffe", "\ufffe\\n", "a:-1", "#0"]
)
sizes = st.integers(-2, 1 << 40) | st.builds(Reg, st.integers(0, 99))
shapes = st.lists(sizes, max_size=3).map(tuple)
descs = st.builds(TensorDesc, st.sampled_from(DataType), shapes, texts, texts, st.none() | shapes)
leaves = [st.booleans(), st.integers(), sizes, st.floats(), texts, st.binary(max_size=3), descs]
values = st.recursive(
    st.one_of(*leaves, *(st.lists(leaf, max_size=3) for leaf in leaves)),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=150, deadline=None)
@given(st.lists(texts, min_size=2, max_size=4), st.dictionaries(texts, values, max_size=4))
def test_any_names_and_attributes_read_back(names, attrs):
    ops = [OpDesc(name, name, i, control_inputs=list(range(i))) for i, name in enumerate(names)]
    ops[0].attrs = attrs
    ops[1].output_descs = [TensorDesc(DataType.FLOAT, (), attrs=attrs)]
    model = GeModel(names[0], [GraphDesc(names[1], ops)], attrs=attrs)
    assert exact(read_model_def(memoryview(write_model_def(model)))) == exact(model)


def test_the_container_is_variant_c(saved):
    data = saved.read_bytes()
    assert struct.unpack_from("<4sII", data) == (b"IMOD", 256, 0x20000000)
    assert data[76:84] == bytes(8)
    assert data[84:116].rstrip(b"\0").decode() == "模型" * 5
    assert data[120:132] == b"ge-sdk\0\0\1\0\0\0"
    assert struct.unpack_from("<II", data, 152) == (2, 1)
    assert struct.unpack_from("<Q", data, 184) == (len(data) - 256,)
    found = partitions_of(data)
    assert list(found) == [8, 0, 1, 3, 4, 2]
    assert found[1].start % 4096 == 0
    assert data[found[1]] == sample_model().weights.tobytes()


def test_other_tools_see_plain_values(saved):
    data = saved.read_bytes()
    data_op, const, odd, _ = ModelDef.FromString(data[partitions_of(data)[0]]).graph[0].op
    assert data_op.output_desc[0].shape.dim == [-1, 3]
    assert data_op.output_desc[0].dtype == 1
    assert odd.input == ["a:1:0", "", "#1:0", "", "#1:-1"]
    assert {entry.key: entry.value for entry in odd.attr}["epsilon"].f == np.float32(1e-5)
    weight = {entry.key: entry.value for entry in const.attr}["value"].t
    assert (weight.data, weight.desc.data_offset, weight.desc.weight_size) == (b"", 512, 64)


def test_saving_is_deterministic(saved, tmp_path):
    om.save(om.load(saved), tmp_path / "again.om")
    assert (tmp_path / "again.om").read_bytes() == saved.read_bytes()


def test_weights_are_mapped_and_outlive_an_overwrite(saved):
    model = om.load(saved)
    assert model.weights.ctypes.data % 4096 == 0
    assert not model.weights.flags.writeable
    om.save(GeModel(), saved)
    assert np.array_equal(model.weights, sample_model().weights)


def test_a_failed_save_leaves_the_old_file(saved, monkeypatch):
    def disk_full(descriptor):
        raise OSError(28, "No space left on device")

    before = saved.read_bytes()
    monkeypatch.setattr(os, "fsync", disk_full)
    with pytest.raises(FileError, match="No space left"):
        om.save(GeModel(), saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


def test_every_damaged_byte_is_noticed(saved):
    data = bytearray(saved.read_bytes())
    for position in range(len(data)):
        data[position] ^= 0x10
        with pytest.raises(FileError):
            container.unpack(memoryview(data), verify_weights=True)
        data[position] ^= 0x10


def test_verify_false_skips_only_the_weights(saved):
    data = bytearray(saved.read_bytes())
    found = partitions_of(data)
    data[found[1].start] ^= 1
    saved.write_bytes(data)
    with pytest.raises(FileError, match="checksum of its weights"):
        om.load(saved)
    assert om.load(saved, verify=False).weights[0] == 1
    data[found[2].start] ^= 1
    saved.write_bytes(data)
    with pytest.raises(FileError, match="checksum of its graph and tasks"):
        om.load(saved, verify=False)


@pytest.mark.parametrize("length", [0, 3, 255, 256, 300, 4096, -1])
def test_a_truncated_file(saved, length):
    saved.write_bytes(saved.read_bytes()[:length])
    with pytest.raises(FileError, match="truncated") as caught:
        om.load(saved)
    assert caught.value.status == Status.ACL_ERROR_GE_EXEC_MODEL_DATA_SIZE_INVALID
    assert str(saved) in str(caught.value)


def test_a_newer_file(saved):
    data = bytearray(saved.read_bytes())
    data[128], data[12:16] = 2, bytes(4)
    data[12:16] = struct.pack("<I", crc32c(data[:256]))
    saved.write_bytes(data)
    with pytest.raises(UnsupportedError, match="format version 2"):
        om.load(saved)


def test_malformed_messages_behind_good_checksums(saved):
    data = saved.read_bytes()
    random = np.random.default_rng(0)
    refused = 0
    for _ in range(400):
        parts = {kind: bytearray(data[span]) for kind, span in partitions_of(data).items()}
        victim = parts[random.choice([0, 0, 0, 2, 3])]
        victim[random.integers(len(victim))] = random.integers(256)
        pieces = container.pack("", [{kind: memoryview(part) for kind, part in parts.items()}])
        saved.write_bytes(b"".join(pieces))
        try:
            om.load(saved)
        except FileError:
            refused += 1
    assert refused > 100


def test_paths_that_hold_no_model(tmp_path):
    os.mkfifo(tmp_path / "fifo")
    (tmp_path / "text").write_text("not a model at all")
    for name, cause in [
        ("missing", "No such file"),
        (".", "a directory"),
        ("fifo", "not a regular file"),
        ("text", "not a GraphEngine .om file"),
        ("a\0b", "not a valid path"),
    ]:
        with pytest.raises(FileError, match=cause):
            om.load(tmp_path / name)
    for name in ("missing/m.om", ".", "fifo"):
        with pytest.raises(FileError, match="cannot write"):
            om.save(GeModel(), tmp_path / name)
    with pytest.raises(ArgumentError):
        om.load(0)


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ([OpDesc("a", "A", attrs={"k": object()})], "cannot hold"),
        ([OpDesc("a", "A", control_inputs=[7])], "does not exist"),
        ([OpDesc("a", "A"), OpDesc("b", "B")], "two ops have the id 0"),
    ],
)
def test_records_that_cannot_be_saved(tmp_path, ops, cause):
    with pytest.raises(ModelError, match=cause):
        om.save(GeModel(graphs=[GraphDesc("g", ops)]), tmp_path / "m.om")
