"""For each reader: valid inputs, a way to change them, and all that a user would do with one."""

import signal
import tempfile
from collections.abc import Callable
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import onnx

import ge
from ge.compat.atc import modes
from ge.compat.atc.flags import Flags
from ge.model import graph_files, om
from ge.tools.shape_syntax import parse_shapes
from ge.verifier import verify
from ge_native import kernels
from tests.fuzz import mutators
from tests.support import released
from tests.vendor import support as vendor

TESTS = Path(__file__).parents[1]
MOST_INPUT_ELEMENTS = 1 << 20
RUN_SECONDS = 0.5
SMALL_DEVICE = {"max_memory": 1 << 26, "max_streams": 64, "max_events": 4096, "deadlock_ms": 1}


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    mutate: Callable
    use: Callable[[Path], None]
    suffix: str = ""


class _Interrupted(BaseException):
    """A changed trip count makes a valid model that runs for years. Ctrl-C must stop it."""


@contextmanager
def small_device():
    """A model that asks for much is then refused, as it would be for more on any machine."""
    driver = ge.rt.open_driver()
    with ExitStack() as undo:
        for option, value in SMALL_DEVICE.items():
            undo.callback(driver.set_option, option, driver.get_option(option))
            driver.set_option(option, value)
        yield driver


def _run(model):
    def interrupt(*_):
        raise _Interrupted

    shapes = [[dim if isinstance(dim, int) else 2 for dim in x.shape] for x in model.inputs]
    if any(np.prod(np.maximum(shape, 1.0)) > MOST_INPUT_ELEMENTS for shape in shapes):
        return
    inputs = {x.name: np.ones(s, x.dtype) for x, s in zip(model.inputs, shapes, strict=True)}
    previous = signal.signal(signal.SIGVTALRM, interrupt)
    try:
        with suppress(_Interrupted):
            try:
                signal.setitimer(signal.ITIMER_VIRTUAL, RUN_SECONDS)
                model.run(inputs)
            finally:
                signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    finally:
        signal.signal(signal.SIGVTALRM, previous)


def _check_load_and_run(path):
    verify(om.load(path))
    with ge.load(path, threads=1) as model:
        _run(model)


def _lower_again_and_run(path):
    with mock.patch.object(kernels, "VERSION", -1), ge.load(path, threads=1) as model:
        _run(model)


def _check_and_load_tasks(path):
    verify(model := om.load(path))
    with ge.DavinciModel() as instance:
        instance.assign(model)
        instance.init()


def _read_compile_and_run(path):
    with suppress(ge.GeError):
        graph_files.read_graphs(path)
    with ge.compile(path, threads=1) as model:
        _run(model)


def _air_files():
    return [path.read_bytes() for path in sorted(TESTS.glob("**/*.air"))]


def _our_files():
    with tempfile.TemporaryDirectory() as folder:
        paths = [released.saved_again(name, folder)[0] for name in released.NAMES]
        with ge.load(TESTS / "segments/version_1.om") as model:
            model.save(segmented := Path(folder, "segmented.om"))
        with ge.load(TESTS / "released/v1_integers/integers.om") as model:
            model.save(quantized := Path(folder, "quantized.om"))
        return [path.read_bytes() for path in (*paths, segmented, quantized)]


def _vendor_files():
    real = (vendor.REAL / name for name in ("gemm_single_op.om", "lenet_2019.om"))
    return [*map(vendor.small_file, "ABC"), *(path.read_bytes() for path in real if path.exists())]


def _text(path):
    return path.read_bytes().decode(errors="surrogateescape")


def _convert_and_run(path, *flags):
    """`atc` on a model with one dynamic image."""
    source, output = path.with_name("source.onnx"), path.with_name("converted")
    if not source.exists():
        text = "g (float[n, 3, h, w] x) => (float[] y) { y = Neg(x) }"
        onnx.save(
            onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'), source
        )
    fixed = [f"--model={source}", f"--output={output}", "--framework=5", "--soc_version=Ascend310"]
    modes.run(Flags([*fixed, *flags]), "atc")
    with ge.load(output.with_suffix(".om"), threads=1) as model:
        _run(model)


def _with_aipp(path):
    _convert_and_run(path, "--input_shape=x:1,3,8,8", f"--insert_op_conf={path}")


def _with_shape_flags(path):
    """Each line is the value of one flag, so that no input can name a file."""
    values = zip(SHAPE_FLAGS, _text(path).split("\n"), strict=False)
    _convert_and_run(path, *(f"--{flag}={value}" for flag, value in values if value))


SHAPE_FLAGS = [
    *("input_shape", "input_shape_range"),
    *("dynamic_batch_size", "dynamic_image_size", "dynamic_dims"),
]
SHAPE_VALUES = [
    b"x:1~8,3,-1,16",
    b"\n[1~8,3,4~-1,16]",
    b"x:-1,3,8,8\n\n1,2,4",
    b"x:1,3,-1,-1\n\n\n8,8;16,32",
    b"x:-1,3,-1,8\n\n\n\n1,8;2,16",
]
AIPP_FILES = [
    b"""aipp_op { aipp_mode: static input_format: YUV420SP_U8 related_input_rank: 0
        src_image_size_w: 16 src_image_size_h: 12 crop: true load_start_pos_w: 2
        load_start_pos_h: 2 crop_size_w: 8 crop_size_h: 8 csc_switch: true rbuv_swap_switch: false
        matrix_r0c0: 256 matrix_r1c1: -88 input_bias_1: 128 var_reci_chn_0: 0.5 }""",
    b"""aipp_op { aipp_mode: static input_format: XRGB8888_U8  # a comment
        src_image_size_w: 6 src_image_size_h: 6 padding: true left_padding_size: 2
        top_padding_size: 1 bottom_padding_size: 1 ax_swap_switch: true mean_chn_1: 7
        min_chn_2: 1.5 }""",
]

TARGETS = {
    "om": Target(_our_files, mutators.mutate_om, _check_load_and_run, ".om"),
    "stored-graph": Target(_our_files, mutators.mutate_om, _lower_again_and_run, ".om"),
    "vendor-om": Target(_vendor_files, mutators.mutate_vendor_om, _check_and_load_tasks, ".om"),
    "air": Target(_air_files, mutators.mutate_air, _read_compile_and_run, ".air"),
    "text-dump": Target(
        lambda: [vendor.DUMP.replace("\\377", "b").encode()],
        mutators.mutate_text,
        _read_compile_and_run,
        ".txt",
    ),
    "shapes": Target(
        lambda: [b'pixels:1,3,224,224;a:0:batch,-1;"b"=[?, 2];c:2x3'],
        mutators.mutate_text,
        lambda path: parse_shapes([_text(path)]),
    ),
    "atc-shapes": Target(lambda: SHAPE_VALUES, mutators.mutate_text, _with_shape_flags),
    "aipp": Target(lambda: AIPP_FILES, mutators.mutate_text, _with_aipp, ".cfg"),
}


def attempt(target, data, folder):
    """Whether the input was used to the end. Anything but a GeError escapes."""
    path = folder / f"input{target.suffix}"
    path.unlink(missing_ok=True)  # the last one may still be mapped
    path.write_bytes(data)
    try:
        target.use(path)
    except ge.GeError as error:
        str(error)
        return False
    return True
