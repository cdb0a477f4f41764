"""aclmdl*: loading, describing and running models."""

import ctypes
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import ge
from ge import rt
from ge.model import om
from tests.compat.support import (
    ANY_INDEX,
    DENSE,
    AclError,
    W,
    build_runner,
    convert,
    dense,
    fails_with,
)
from tests.onnx.support import parse, weights
from tests.rt.support import run_python

X = weights(2, 4)
PARAM_INVALID, NO_SUCH_MODEL, NO_GEAR, BAD_SHAPE = 145000, 145003, 145013, 145021
GATHER = "g (int32[3] x, int64[2] i) => (y) { d = Mod(x, x) s = Add(d, x) y = Gather(s, i) }"


def close(actual, expected):
    assert_allclose(actual, expected, rtol=1e-5, atol=1e-6)


@pytest.fixture(scope="module")
def runner(tmp_path_factory):
    return build_runner(tmp_path_factory.mktemp("runner"))


def test_a_description_outlives_its_model(acl, fixed_om):
    model = acl.get("mdlLoadFromFile", "uint32_t", fixed_om)
    desc = acl.describe(model)
    acl.mdlUnload(model)
    assert (acl.mdlGetNumInputs(desc), acl.mdlGetNumOutputs(desc)) == (1, 1)
    assert (acl.mdlGetInputSizeByIndex(desc, 0), acl.mdlGetOutputSizeByIndex(desc, 0)) == (32, 24)
    assert acl.ffi.string(acl.mdlGetOutputNameByIndex(desc, 0)) == b"y"
    assert acl.dims("mdlGetInputDims", desc, 0) == acl.dims("mdlGetInputDimsV2", desc, 0) == [2, 4]
    assert acl.dims("mdlGetCurOutputDims", desc, 0) == [2, 3]
    assert acl.get("mdlGetDynamicBatch", "aclmdlBatch", desc).batchCount == 0
    assert (acl.mdlGetOutputDataType(desc, 0), acl.mdlGetOutputDataType(desc, 1)) == (0, -1)
    with fails_with(100000, 'no input "z", only "x"'):
        acl.get("mdlGetInputIndexByName", "size_t", desc, "z")
    with fails_with(NO_SUCH_MODEL, f"aclmdlUnload.* id {model}"):
        acl.mdlUnload(model)


@pytest.mark.parametrize("on_device", [False, True])
def test_an_image_may_be_freed_once_it_is_loaded(acl, fixed_om, on_device):
    data = np.fromfile(fixed_om, np.uint8)
    image = acl.GetDataBufferAddr(acl.buffer(data)) if on_device else data
    model = acl.get("mdlLoadFromMem", "uint32_t", image, data.size)
    acl.callback(acl.mdlUnload, model)
    acl.rtMemset(image, data.size, 0, data.size)
    close(acl.run(model, X), dense(X))


def query_size(acl, path):
    sizes = acl.ffi.new("size_t[2]")
    acl.mdlQuerySize(path, sizes, sizes + 1)
    return list(sizes)


def test_the_sizes_of_a_query_are_enough_and_are_never_0(acl, tmp_path, geared_om):
    assert min(query_size(acl, convert(tmp_path, "g (float[1] x) => (y) { y = Relu(x) }"))) > 0
    work, weight = query_size(acl, geared_om)
    assert work == query_size(acl, convert(tmp_path, DENSE, "--input_shape=x:1~64,4"))[0] >= 1792
    memory = [acl.malloc(work), work, acl.malloc(weight), weight]
    before = rt.open_driver().live_counts()["bytes"]
    model = acl.get("mdlLoadFromFileWithMem", "uint32_t", geared_om, after=memory)
    acl.callback(acl.mdlUnload, model)
    assert rt.open_driver().live_counts()["bytes"] == before
    x = weights(64, 4)
    close(acl.run(model, x, np.array([64])), dense(x))
    memory[1] -= 1
    with fails_with(PARAM_INVALID, "(?s)work memory.*aclmdlQuerySize"):
        acl.get("mdlLoadFromFileWithMem", "uint32_t", geared_om, after=memory)


def configure(acl, **options):
    config = acl.mdlCreateConfigHandle()
    acl.callback(acl.mdlDestroyConfigHandle, config)
    for name, value in options.items():
        cell = acl.ffi.new("size_t *" if isinstance(value, int) else "void **", value)
        acl.mdlSetConfigOpt(config, getattr(acl.lib, f"ACL_MDL_{name}"), cell, 8)
    return config


@pytest.mark.parametrize(
    ("kind", "from_file", "lends"),
    [(1, True, False), (2, True, True), (3, False, False), (4, False, True)],
)
def test_a_config_stands_for_each_way_to_load(acl, fixed_om, kind, from_file, lends):
    image, work = fixed_om.read_bytes(), query_size(acl, fixed_om)[0]
    path = acl.ffi.new("char[]", bytes(fixed_om) if from_file else b"absent.om")
    config = configure(
        acl,
        LOAD_TYPE_SIZET=kind,
        PATH_PTR=path,
        MEM_ADDR_PTR=acl.ffi.from_buffer(image),
        MEM_SIZET=1 if from_file else len(image),
        WORKSPACE_ADDR_PTR=acl.malloc(work),
        WORKSPACE_SIZET=work,
        WORKSPACE_MEM_OPTIMIZE=1,
    )
    path[0] = b"?"  # it was copied
    before = rt.open_driver().live_counts()["bytes"]
    model = acl.get("mdlLoadWithConfig", "uint32_t", config)
    acl.callback(acl.mdlUnload, model)
    assert (rt.open_driver().live_counts()["bytes"] == before) == lends
    close(acl.run(model, X), dense(X))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "not set ACL_MDL_LOAD_TYPE_SIZET"),
        ({"LOAD_TYPE_SIZET": 1}, "not set ACL_MDL_PATH_PTR"),
        ({"LOAD_TYPE_SIZET": 3, "MEM_ADDR_PTR": 64}, "not set ACL_MDL_MEM_SIZET"),
        ({"LOAD_TYPE_SIZET": 5}, "no queues"),
        ({"PRIORITY_INT32": 1}, "has 4 bytes, not 8"),
        ({"PATH_PTR": 0}, "path is null"),
    ],
)
def test_mistakes_in_a_config_are_named(acl, options, message):
    with fails_with(100000, message):
        acl.get("mdlLoadWithConfig", "uint32_t", configure(acl, **options))


@pytest.mark.parametrize("machine", ["x86_64", "aarch64"])
def test_a_model_is_found_by_the_name_that_the_vendors_atc_gives_it(acl, tmp_path, machine):
    convert(tmp_path, DENSE, "--input_shape=x:1~4,4")
    close(acl.run(acl.load(tmp_path / f"model_linux_{machine}.om"), X), dense(X))
    own = convert(
        tmp_path, "g (float[2, 4] x) => (y) { y = Neg(x) }", name=f"model_linux_{machine}"
    )
    close(acl.run(acl.load(own), X), -X)
    with pytest.raises(AclError, match=f"other_linux_{machine}"):
        acl.load(tmp_path / f"other_linux_{machine}.om")


IMAGE = "g (float[1] z, float[n, 3, a, b] x) => (y) { y = Mul(x, z) }"


def with_aipp(folder, settings, *flags):
    (folder / "aipp.cfg").write_text(f"aipp_op {{ related_input_rank: 1 {settings} }}")
    return convert(folder, IMAGE, f"--insert_op_conf={folder}/aipp.cfg", *flags)


def test_the_settings_of_aipp_can_be_read_back(acl, tmp_path):
    settings = """input_format: YUV420SP_U8 src_image_size_w: 12 src_image_size_h: 10
        crop: true load_start_pos_w: 2 load_start_pos_h: 4 rbuv_swap_switch: true
        padding: true left_padding_size: 1 right_padding_size: 2 bottom_padding_size: 3
        csc_switch: true matrix_r0c1: -7 matrix_r2c2: 9 input_bias_1: 128
        mean_chn_0: 5 mean_chn_2: 6.25 min_chn_2: 1.5 var_reci_chn_1: 0.5"""
    flags = "--input_shape=x:-1,3,7,9", "--dynamic_batch_size=1,4"
    model = acl.load(with_aipp(tmp_path, settings, *flags))
    info = acl.ffi.new("aclAippInfo *")
    acl.mdlGetFirstAippInfo(model, 1, info)
    numbers = {name: getattr(info, name) for name in dir(info) if name != "outDims"}
    assert {name: value for name, value in numbers.items() if value} == {
        "inputFormat": 1,
        "srcImageSizeW": 12,
        "srcImageSizeH": 10,
        "rbuvSwapSwitch": 1,
        "cropSwitch": 1,
        "loadStartPosW": 2,
        "loadStartPosH": 4,
        "cropSizeW": 6,
        "cropSizeH": 4,
        "paddingSwitch": 1,
        "leftPaddingSize": 1,
        "rightPaddingSize": 2,
        "bottomPaddingSize": 3,
        "cscSwitch": 1,
        "matrixR0C1": -7,
        "matrixR2C2": 9,
        "inputBias1": 128,
        "meanChn0": 5,
        "meanChn2": 6,
        "minChn2": 1.75,
        "srcDimNum": 4,
        "shapeCount": 2,
        "varReciChn0": 1,
        "varReciChn1": 0.5,
        "varReciChn2": 1,
        "varReciChn3": 1,
    }
    gears = [(list(x.srcDims.dims[0:4]), x.aippOutSize) for x in info.outDims[0:2]]
    assert gears == [([1, 3, 7, 9], 756), ([4, 3, 7, 9], 3024)]
    for index in 0, 2:
        with fails_with(145015, "has no AIPP"):
            acl.mdlGetFirstAippInfo(model, index, info)
    with fails_with(100000, "no input 3"):
        acl.mdlGetFirstAippInfo(model, 3, info)


def test_aipp_with_ranges_and_in_a_file_without_the_settings(acl, tmp_path):
    path = with_aipp(tmp_path, "input_format: RGB888_U8", "--input_shape=x:1,3,2~8,4")
    info = acl.ffi.new("aclAippInfo *")
    acl.mdlGetFirstAippInfo(acl.load(path), 1, info)
    assert (info.inputFormat, info.srcImageSizeW, info.srcImageSizeH) == (3, 4, 0)
    assert (list(info.outDims[0].srcDims.dims[0:4]), info.shapeCount) == ([1, 3, -1, 4], 1)
    saved = om.load(path)
    record = json.loads(saved.attrs["_acl_interface"])
    for port in record["inputs"]:
        del port["aipp_settings"], port["aipp_results"]
    saved.attrs["_acl_interface"] = json.dumps(record)
    om.save(saved, path)
    model, kind = acl.load(path), acl.ffi.new("aclmdlInputAippType *")
    for index in 0, 1:
        assert acl.get("mdlGetAippType", "size_t", model, index, kind) == 0xFFFFFFFF
        assert kind[0] == index
    with pytest.raises(AclError, match="convert the model again"):
        acl.mdlGetFirstAippInfo(model, 1, info)


def test_bad_files_are_errors_with_their_cause(acl, fixed_om, tmp_path):
    with fails_with(145002, "(?s)aclmdlLoadFromFile.*absent.om.*No such file"):
        acl.load(tmp_path / "absent.om")
    (tmp_path / "cut.om").write_bytes(fixed_om.read_bytes()[:-9])
    with pytest.raises(AclError, match=r"aclmdlQuerySize failed with \d45\d+.*cut\.om"):
        query_size(acl, tmp_path / "cut.om")


def test_unloading_frees_everything(acl, geared_om):
    before = rt.open_driver().live_counts()
    acl.mdlUnload(acl.get("mdlLoadFromFile", "uint32_t", geared_om))
    assert rt.open_driver().live_counts() == before


@pytest.mark.parametrize(
    "text",
    [
        "g (optional(float[2]) x) => (y) { y = OptionalHasElement(x) }",
        "g (float[2] x) => (y) { y = SequenceConstruct(x) }",
    ],
)
def test_sequences_and_optional_values_are_refused(acl, tmp_path, text, capsys):
    ge.compile(parse(text)).save(tmp_path / "own.om")
    with pytest.raises(AclError, match="passes only tensors"):
        acl.load(tmp_path / "own.om")
    with pytest.raises(AssertionError):
        convert(tmp_path, text)
    assert "passes only tensors" in capsys.readouterr().err


def test_files_of_ge_compile_and_of_other_kernel_versions_load(acl, geared_om, tmp_path):
    with ge.compile(parse("g (float[n] x) => (y) { y = Neg(x) }")) as model:
        model.save(tmp_path / "plain.om")
    assert_array_equal(acl.run(acl.load(tmp_path / "plain.om"), X[0]), -X[0])
    old = om.load(geared_om)
    old.attrs["_kernel_version"] = -1
    om.save(old, tmp_path / "old.om")
    close(acl.run(acl.load(tmp_path / "old.om"), X, np.array([2])), dense(X))


def test_unfit_buffers_are_refused(acl, fixed_om):
    model, inputs = acl.load(fixed_om), acl.shaped(X)
    for buffers, cause in [
        ([], "1 inputs and 1 outputs, but got buffers for 1 and 0"),
        ([acl.buffer(20)], 'output "y" is too small.* 20 bytes.* needs 24'),
        ([acl.wrap(None, 0)], "is null"),
        ([acl.wrap(acl.malloc(32) + 48, 24)], "past the end"),
    ]:
        with fails_with(PARAM_INVALID, cause):
            acl.mdlExecute(model, inputs, acl.dataset(*buffers))
    freed = acl.get("rtMalloc", "void *", after=(24, 0))
    acl.rtFree(freed)
    with fails_with(107000, 'output "y".* is freed'):
        acl.mdlExecute(model, inputs, acl.dataset(acl.wrap(freed, 24)))


def test_buffers_may_be_on_the_host(acl, geared_om):
    model, arrays = acl.load(geared_om), (X, np.zeros(1, np.int64), np.zeros((2, 3), np.float32))
    x, gear, y = (acl.wrap(array, array.nbytes) for array in arrays)
    inputs = acl.dataset(x, gear)
    acl.mdlSetDynamicBatchSize(model, inputs, 1, 2)
    acl.mdlExecute(model, inputs, acl.dataset(y))
    close(arrays[2], dense(X))


@pytest.mark.parametrize("offset", [0, 4, 33], ids=["in place", "overlapping", "misaligned"])
def test_an_output_may_lie_anywhere(acl, fixed_om, offset):
    memory = acl.malloc(64)
    acl.rtMemcpy(memory, 64, X, X.nbytes, 1)
    outputs = acl.dataset(acl.wrap(memory + offset, 24))
    acl.mdlExecute(acl.load(fixed_om), acl.dataset(acl.wrap(memory, 32)), outputs)
    close(acl.result(outputs), dense(X))


def test_outputs_that_are_inputs_constants_or_each_other(acl, tmp_path):
    text = """g (float[2, 4] x) => (a, b, c, d) {
        a = Identity(x) b = Identity(w) c = Neg(x) d = Identity(c)
    }"""
    outputs = acl.dataset(*(acl.buffer(64) for _ in range(4)))
    acl.mdlExecute(acl.load(convert(tmp_path, text)), acl.shaped(X), outputs)
    for index, expected in enumerate([X, W, -X, -X]):
        assert_array_equal(acl.result(outputs, index), expected)


def test_batch_gears(acl, geared_om):
    model = acl.load(geared_om)
    desc = acl.describe(model)
    gears = acl.get("mdlGetDynamicBatch", "aclmdlBatch", desc)
    assert sorted(gears.batch[0 : gears.batchCount]) == [1, 2, 64]
    assert acl.get("mdlGetInputIndexByName", "size_t", desc, "ascend_mbatch_shape_data") == 1
    assert [acl.mdlGetInputSizeByIndex(desc, i) for i in (0, 1)] == [64 * 16, 8]
    assert acl.dims("mdlGetInputDims", desc, 0) == [-1, 4]
    assert acl.dims("mdlGetOutputDims", desc, 0) == acl.dims("mdlGetCurOutputDims", desc, 0)
    assert acl.dims("mdlGetOutputDims", desc, 0) == [64, 3]

    x = weights(64, 4)
    close(acl.run(model, x, np.array([0])), dense(x))  # no gear is set, so it is the largest
    for dtype in np.int64, np.int32:
        gear = acl.buffer(np.dtype(dtype).itemsize)
        inputs, outputs = acl.dataset(acl.buffer(x), gear), acl.dataset(acl.buffer(64 * 12))
        acl.mdlSetDynamicBatchSize(model, inputs, 1, 2)
        assert acl.read(gear, (), dtype) == 2
        acl.mdlExecute(model, inputs, outputs)
        close(acl.result(outputs), dense(x[:2]))
    assert acl.dims("mdlGetCurOutputDims", desc, 0) == [2, 3]
    with fails_with(NO_GEAR, "3 is none of the model's gears: 1; "):
        acl.mdlSetDynamicBatchSize(model, inputs, 1, 3)
    with fails_with(100000, "is input 1, but the index is 0"):
        acl.mdlSetDynamicBatchSize(model, inputs, 0, 2)
    with fails_with(100019, "--dynamic_image_size"):
        acl.mdlSetDynamicHWSize(model, inputs, 1, 2, 2)


def test_image_size_gears(acl, tmp_path):
    flags = "--input_shape=x:1,1,-1,-1", "--dynamic_image_size=2,3;4,2", "--input_format=NCHW"
    model = acl.load(convert(tmp_path, "g (float[1, 1, h, v] x) => (y) { y = Neg(x) }", *flags))
    desc, x = acl.describe(model), weights(1, 1, 2, 3)
    for index in ANY_INDEX, 1:
        sizes = acl.get("mdlGetDynamicHW", "aclmdlHW", desc, index)
        assert [list(pair) for pair in sizes.hw[0 : sizes.hwCount]] == [[2, 3], [4, 2]]
    assert acl.mdlGetInputFormat(desc, 0) == acl.lib.ACL_FORMAT_NCHW
    inputs, outputs = acl.dataset(acl.buffer(x), acl.buffer(16)), acl.dataset(acl.buffer(32))
    acl.mdlSetDynamicHWSize(model, inputs, 1, 2, 3)
    acl.mdlExecute(model, inputs, outputs)
    assert_array_equal(acl.result(outputs), -x)


def test_dims_gears_list_the_fixed_dims_too(acl, tmp_path):
    text = "g (float[a, 4] x, float[b, 4] z) => (y) { y = Concat<axis = 0>(x, z) }"
    flags = "--input_shape=z:-1,4;x:-1,4", "--dynamic_dims=1,2;5,3", "--input_format=ND"
    model = acl.load(convert(tmp_path, text, *flags))
    desc, gears = acl.describe(model), acl.ffi.new("aclmdlIODims[2]")
    assert acl.get("mdlGetInputDynamicGearCount", "size_t", desc, ANY_INDEX) == 2
    acl.mdlGetInputDynamicDims(desc, ANY_INDEX, gears, 2)
    assert [list(gear.dims[0 : gear.dimCount]) for gear in gears] == [[1, 4, 2, 4], [5, 4, 3, 4]]
    arrays = {b"x": X, b"z": X[:1] + 1}
    names = [acl.ffi.string(acl.mdlGetInputNameByIndex(desc, i)) for i in (0, 1)]
    inputs = acl.dataset(*(acl.buffer(arrays[name]) for name in names), acl.buffer(16))
    outputs = acl.dataset(acl.buffer(128))
    acl.mdlSetInputDynamicDims(model, inputs, 2, gears)
    acl.mdlExecute(model, inputs, outputs)
    assert_array_equal(acl.result(outputs), np.concatenate([*arrays.values()]))
    with fails_with(100000, "must be -1"):
        acl.get("mdlGetInputDynamicGearCount", "size_t", desc, 0)


def test_shape_ranges(acl, tmp_path):
    model = acl.load(convert(tmp_path, DENSE, "--input_shape=x:2~40,4"))
    desc, stream, x = acl.describe(model), acl.stream(), weights(41, 4)
    assert (acl.mdlGetInputSizeByIndex(desc, 0), acl.mdlGetOutputSizeByIndex(desc, 0)) == (640, 480)
    assert acl.dims("mdlGetOutputDims", desc, 0) == [-1, 3]
    runs = [(rows, acl.dataset(acl.buffer(480))) for rows in [*range(2, 41), *range(40, 1, -1)]]
    for rows, outputs in runs:  # more shapes than are kept, and all of them in flight
        acl.mdlExecuteAsync(model, acl.shaped(x[:rows]), outputs, stream)
    acl.rtSynchronizeStream(stream)
    for rows, outputs in runs:
        close(acl.result(outputs), dense(x[:rows]))
    for wrong, cause in (x, "outside its range, 2~40"), (x[:2, :3], "outside|expected shape"):
        with fails_with(BAD_SHAPE, cause):
            acl.run(model, wrong)
    with fails_with(PARAM_INVALID, "aclmdlSetDatasetTensorDesc"):
        acl.mdlExecute(model, acl.dataset(acl.buffer(X)), outputs)
    close(acl.run(model, X), dense(X))


@pytest.mark.parametrize("queued", [False, True])
def test_an_output_whose_size_depends_on_the_data(acl, tmp_path, queued):
    text = "g (float[2, 4] x) => (y) { r = Relu(x) y = NonZero(r) }"
    model, buffer = acl.load(convert(tmp_path, text)), acl.wrap(None, 0)
    assert acl.mdlGetOutputSizeByIndex(acl.describe(model), 0) == 2 * 8 * 8
    outputs = acl.dataset(buffer)
    run = acl.mdlExecuteAsync if queued else acl.mdlExecute
    run(model, acl.dataset(acl.buffer(X)), outputs, *[None] * queued)
    acl.callback(acl.rtFree, acl.GetDataBufferAddr(buffer))
    assert_array_equal(acl.result(outputs), np.nonzero(X > 0))
    with fails_with(PARAM_INVALID, "too small"):
        acl.run(model, X, room=8)


DETECT = """g (float[%s, 3, 4] boxes, float[%s, 1, 3] scores) => (kept, flipped) {
    most = Constant<value = int64[1] {2}>()  overlap = Constant<value = float[1] {0.5}>()
    kept = NonMaxSuppression(boxes, scores, most, overlap)  flipped = Transpose(kept) }"""


@pytest.mark.parametrize("maker", ["atc", "gears", "compile"])
def test_a_detector_tells_the_most_that_it_finds_and_pads_the_rest(acl, tmp_path, maker):
    if maker == "compile":
        ge.compile(parse(DETECT % (1, 1))).save(path := tmp_path / "model.om")
    elif maker == "gears":
        flags = "--input_shape=boxes:-1,3,4;scores:-1,1,3", "--dynamic_batch_size=1,3"
        path = convert(tmp_path, DETECT % ("n", "n"), *flags)
    else:
        path = convert(tmp_path, DETECT % (1, 1))
    desc, most = acl.describe(model := acl.load(path)), 6 if maker == "gears" else 2
    assert [acl.dims("mdlGetOutputDims", desc, i) for i in (0, 1)] == [[most, 3], [3, -1]]
    sizes = [acl.mdlGetOutputSizeByIndex(desc, i) for i in (0, 1)]
    assert sizes == [most * 3 * 8] * 2
    boxes, scores = np.float32([[[0, 0, 1, 1]] * 3]), np.float32([[[0.1, 0.9, 0.5]]])
    inputs, buffers = acl.dataset(acl.buffer(boxes), acl.buffer(scores)), [*map(acl.buffer, sizes)]
    if maker == "gears":
        acl.mdlAddDatasetBuffer(inputs, acl.buffer(8))
        acl.mdlSetDynamicBatchSize(model, inputs, 2, 1)
    shape = acl.dims("mdlGetCurOutputDims", desc, 0)
    acl.mdlExecute(model, inputs, outputs := acl.dataset(*buffers))
    assert acl.read(buffers[0], shape, np.int64).tolist() == [[0, 0, 1], [-1, -1, -1]]
    assert [acl.result(outputs, i).tolist() for i in (0, 1)] == [[[0, 0, 1]], [[0], [0], [1]]]


def test_a_dynamic_output_may_use_the_rest_of_its_allocation(acl, tmp_path, fixed_om):
    model, x = acl.load(convert(tmp_path, DENSE, "--input_shape=x:-1,4")), weights(20, 4)
    outputs = acl.dataset(acl.wrap(acl.malloc(240), 120))
    acl.mdlExecute(model, acl.shaped(x), outputs)
    close(acl.result(outputs), dense(x))
    for allocated, stated in (160, 120), (239, 239):
        with fails_with(PARAM_INVALID, "too small"):
            acl.mdlExecute(
                model, acl.shaped(x), acl.dataset(acl.wrap(acl.malloc(allocated), stated))
            )
    with fails_with(PARAM_INVALID, "too small"):
        acl.mdlExecute(acl.load(fixed_om), acl.shaped(X), acl.dataset(acl.wrap(acl.malloc(240), 8)))


def test_an_output_is_found_by_the_name_that_it_has_on_a_card(acl, tmp_path):
    text = "g (float[2] x) => (y, z) { y = Neg(x) z = Abs(x) }"
    desc = acl.describe(acl.load(convert(tmp_path, text)))
    for name in "z", "/head/Abs:0:z", "onnx::Abs_7:12:z":
        assert acl.get("mdlGetOutputIndexByName", "size_t", desc, name) == 1
    for name in "Abs:z", "Abs:0:", "z:0":
        with fails_with(100000, 'only "y", "z"'):
            acl.get("mdlGetOutputIndexByName", "size_t", desc, name)


def test_a_failed_task_names_its_node(acl, tmp_path):
    model, x, heard = acl.load(convert(tmp_path, GATHER)), np.array([5, 6, 7], np.int32), []
    assert acl.run(model, x, np.array([2, 0])).tolist() == [7, 5]
    hook = acl.ffi.callback(
        "aclrtExceptionInfoCallback",
        lambda info: heard.append(acl.rtGetDeviceIdFromExceptionInfo(info)),
    )
    acl.rtSetExceptionInfoCallback(hook)
    acl.callback(acl.rtSetExceptionInfoCallback, None)
    inputs, outputs = acl.shaped(x, np.array([9, 0])), acl.dataset(acl.buffer(8))
    with pytest.raises(AclError, match=r"aclmdlExecute failed with 50701\d.*node .*Gather"):
        acl.mdlExecute(model, inputs, outputs)
    acl.mdlExecuteAsync(model, inputs, outputs, None)
    with pytest.raises(AclError, match=r"aclrtSynchronizeStream failed.*node .*Gather"):
        acl.rtSynchronizeStream(None)
    assert heard == [0, 0]


def test_threads_and_streams_may_share_a_model(acl, fixed_om):
    model, context = acl.load(fixed_om), acl.get("rtGetCurrentContext", "void *")

    def work(seed):
        with type(acl)() as own:
            own.rtSetCurrentContext(context)
            stream, xs = own.stream(), [X * (seed + turn) for turn in range(20)]
            runs = [(own.shaped(x), own.dataset(own.buffer(24))) for x in xs]
            for turn, datasets in enumerate(runs):
                if turn % 3:
                    own.mdlExecuteAsync(model, *datasets, stream)
                else:
                    own.mdlExecute(model, *datasets)
            own.rtSynchronizeStream(stream)
            assert_allclose([own.result(y) for _, y in runs], [*map(dense, xs)], 1e-5, 1e-4)

    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(work, range(3)))) == 3


def test_a_thread_needs_a_context(acl, fixed_om):
    call, codes = (acl.load(fixed_om), acl.shaped(X), acl.dataset(acl.buffer(24))), []
    thread = threading.Thread(target=lambda: codes.append(acl.lib.aclmdlExecute(*call)))
    thread.start()
    thread.join()
    assert codes == [rt.ACL_ERROR_RT_CONTEXT_NULL]


def call_with_the_gil(acl, runner, function, model, *datasets):
    pointers = [ctypes.c_void_p(int(acl.ffi.cast("uintptr_t", x))) for x in datasets]
    return getattr(ctypes.PyDLL(str(runner)), function)(model, *pointers)


def call_in_a_new_process(runner, function, geared_om):
    script = f"""
from tests.compat.support import Acl
from tests.compat.test_models import call_with_the_gil
acl = Acl()
acl.rtSetDevice(0)
datasets = acl.dataset(acl.buffer(1024), acl.buffer(8)), acl.dataset(acl.buffer(768))
model = acl.load({str(geared_om)!r})
print(call_with_the_gil(acl, {str(runner)!r}, {function!r}, model, *datasets))
"""
    return run_python("-c", script).split()


def test_runs_take_no_gil(runner, geared_om):
    assert call_in_a_new_process(runner, "run_on_another_thread", geared_om) == ["0"]


def test_destructors_may_call_after_python_has_shut_down(runner, geared_om):
    codes = call_in_a_new_process(runner, "clean_up_at_exit", geared_om)
    assert codes == ["0", "100001", "0", "0", "0"]


def test_a_caller_with_the_gil_can_wait_for_a_python_kernel(acl, runner, tmp_path):
    model = acl.load(convert(tmp_path, GATHER))
    inputs = acl.shaped(np.array([5, 6, 7], np.int32), np.array([1, 1]))
    outputs = acl.dataset(acl.buffer(8))
    assert call_with_the_gil(acl, runner, "run_queued", model, inputs, outputs) == 0
    assert acl.result(outputs).tolist() == [6, 6]
