"""Static AIPP against integer arithmetic in NumPy. The model only negates, to show its input."""

from pathlib import Path

import numpy as np
import pytest

from ge.model.interface import Input, Operand
from ge.model.tasks import KernelType
from tests.atc.models import interface, kernel_types, onnx_file, run

TO_RGB = np.array([[256, 0, 359], [256, -88, -183], [256, 454, 0]])
TO_YUV = np.array([[77, 150, 29], [-43, -85, 128], [128, -107, -21]])
BIASES = "input_bias_1: 128 input_bias_2: 128 output_bias_1: 128 output_bias_2: 128"
PLAIN = "aipp_op {\n  aipp_mode : static\n  input_format : RGB888_U8\n  mean_chn_1 : 7\n}\n"


def pixels(*shape):
    return np.random.default_rng(1).integers(0, 256, shape, np.uint8)


def colour(matrix):
    entries = (f"matrix_r{row}c{column}: {n}" for (row, column), n in np.ndenumerate(matrix))
    return f"csc_switch: true {' '.join(entries)} {BIASES}"


def from_nv12(stored):
    batch, rows, width, _ = stored.shape
    chroma = stored[:, rows // 3 * 2 :].reshape(batch, -1, width // 2, 2)
    return np.concatenate([stored[:, : rows // 3 * 2], chroma.repeat(2, 1).repeat(2, 2)], 3)


def arguments(fields, shape):
    Path("aipp.cfg").write_text(f"aipp_op {{ aipp_mode: static {fields} }}")
    model = onnx_file("g (float[a, b, c, d] x) => (float[a, b, c, d] y) { y = Neg(x) }")
    return model, f"--input_shape=x:{shape}", "--insert_op_conf=aipp.cfg"


def seen(image):
    """What the model got, as NHWC."""
    return -run(x=image)["y"].transpose(0, 2, 3, 1)


def test_rgb_is_swapped_cropped_normalised_and_padded_by_native_kernels(convert):
    fields = """input_format: RGB888_U8 src_image_size_w: 9 src_image_size_h: 7
        rbuv_swap_switch: true crop: true load_start_pos_w: 2 load_start_pos_h: 1
        mean_chn_0: 104 min_chn_0: 0.5 min_chn_2: 3 var_reci_chn_1: 0.25
        padding: true top_padding_size: 1 right_padding_size: 2 padding_value: 9"""
    convert(*arguments(fields, "2,3,5,6"))
    image = pixels(2, 7, 9, 3)
    wanted = (image[:, 1:5, 2:6, ::-1] - [104.5, 0, 3]) * [1, 0.25, 1]
    wanted = np.pad(wanted, ((0, 0), (1, 0), (0, 2), (0, 0)), constant_values=9)
    np.testing.assert_array_equal(seen(image), wanted)
    (port,) = interface().inputs
    results = (Operand(0, (2, 3, 5, 6), "NCHW"),)
    assert port == Input("NHWC", (), (2, 7, 9, 3), "RGB888_U8", port.aipp_settings, results)
    assert (port.aipp_settings["min_chn_0"], port.aipp_settings["crop_size_w"]) == (0.5, 4)
    assert kernel_types() == {KernelType.TE}


@pytest.mark.parametrize("swap", [False, True])
def test_nv12_becomes_rgb_by_native_kernels(convert, swap):
    fields = f"""input_format: YUV420SP_U8 src_image_size_w: 8 src_image_size_h: 6 {colour(TO_RGB)}
        rbuv_swap_switch: {swap} crop: true load_start_pos_w: 2 crop_size_w: 6 crop_size_h: 4"""
    convert(*arguments(fields, "2,3,4,6"))
    image = pixels(2, 9, 8, 1)
    yuv = from_nv12(image)[:, :4, 2:][..., [0, 2, 1] if swap else [0, 1, 2]]
    wanted = np.clip((yuv - np.array([0, 128, 128])) @ TO_RGB.T >> 8, 0, 255)
    np.testing.assert_array_equal(seen(image), wanted)
    assert interface().inputs[0].image_dims == (2, 6, 8, 3)
    assert kernel_types() == {KernelType.TE}


def test_rgb_becomes_yuv_with_the_output_biases_alone(convert):
    convert(*arguments(f"input_format: RGB888_U8 {colour(TO_YUV)}", "1,3,4,4"))
    image = pixels(1, 4, 4, 3)
    np.testing.assert_array_equal(seen(image), (image @ TO_YUV.T >> 8) + [0, 128, 128])


@pytest.mark.parametrize(
    ("fields", "channels", "stored", "wanted"),
    [
        ("input_format: YUV400_U8", 1, (1, 4, 4, 1), lambda x: x),
        ("input_format: XRGB8888_U8 ax_swap_switch: 1", 3, (1, 4, 4, 4), lambda x: x[..., 1:]),
        ("input_format: YUV420SP_U8", 3, (1, 6, 4, 1), from_nv12),
        (
            "input_format: YUV420SP_U8 csc_switch: 1 matrix_r0c0: 256",
            1,
            (1, 6, 4, 1),
            lambda x: x[:, :4],
        ),
    ],
)
def test_other_sources(convert, fields, channels, stored, wanted):
    convert(*arguments(fields, f"1,{channels},4,4"))
    np.testing.assert_array_equal(seen(pixels(*stored)), wanted(pixels(*stored)))


def test_a_model_with_channels_last(convert):
    convert(*arguments("input_format: RGB888_U8", "1,4,5,3"), "--input_format=NHWC")
    np.testing.assert_array_equal(-run(x=pixels(1, 4, 5, 3))["y"], pixels(1, 4, 5, 3))


def test_values_saturate_for_a_model_that_takes_bytes(convert):
    _, *flags = arguments("input_format: YUV400_U8 mean_chn_0: 10 var_reci_chn_0: 2", "1,1,1,3")
    convert(onnx_file("g (uint8[1,1,1,3] x) => (uint8[1,1,1,3] y) { y = Identity(x) }"), *flags)
    assert run(x=np.uint8([9, 11, 200]).reshape(1, 1, 3, 1))["y"].ravel().tolist() == [0, 2, 255]


def test_nv12_with_image_gears(convert):
    convert(*arguments("input_format: YUV420SP_U8", "1,3,-1,-1"), "--dynamic_image_size=2,4;8,6")
    shapes = [gear.shapes[0] for gear in interface().gears]
    assert shapes == [(1, 3, 4, 1), (1, 12, 6, 1)]
    assert interface().inputs[0].image_dims == (1, -1, -1, 3)
    for shape in shapes:
        np.testing.assert_array_equal(seen(pixels(*shape)), from_nv12(pixels(*shape)))


def test_ranges_describe_the_stored_image(convert):
    convert(*arguments("input_format: YUV420SP_U8", "1~4,3,2~8,-1"))
    assert interface().inputs[0].ranges == ((1, 4), (3, 12), (0, -1), (1, 1))
    np.testing.assert_array_equal(seen(pixels(2, 6, 2, 1)), from_nv12(pixels(2, 6, 2, 1)))


def test_each_block_finds_its_input(convert):
    Path("aipp.cfg").write_text(
        """aipp_op { related_input_rank: 1 input_format: YUV400_U8 var_reci_chn_0: 2 }
           aipp_op { related_input_name: "a" input_format: YUV400_U8 }"""
    )
    graph = "g (float[1,1,1,2] a, float[1,1,1,2] b) => (float[1,1,1,2] y) { y = Sub(a, b) }"
    convert(onnx_file(graph), "--insert_op_conf=aipp.cfg")
    a, b = np.uint8([9, 8, 1, 2]).reshape(2, 1, 1, 2, 1)
    assert run(a=a, b=b)["y"].ravel().tolist() == [7, 4]


@pytest.mark.parametrize(
    "data",
    [
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", " # note\r").encode(),
        PLAIN.encode("utf-16"),
        ("# \u8272\u57df { \u8f6c\u6362\n" + PLAIN).encode("gbk"),
        PLAIN.replace(" : ", "\uff1a\u00a0").encode(),
        b'aipp_op:{aipp_mode:"static",input_format:RGB888_U8;mean_chn_1:7.0,resize:false,};',
        PLAIN.replace("}", "resize: false resize_output_w: 640 cpadding_value: 1.0 }").encode(),
        PLAIN.replace("}", "mean_chn_1: 9 cpadding_value: 0.0 crop: False }").encode(),
    ],
)
def test_files_as_people_save_them(convert, data):
    flags = arguments("", "1,3,1,1")
    Path("aipp.cfg").write_bytes(data)
    convert(*flags)
    assert seen(np.zeros((1, 1, 1, 3), np.uint8)).ravel().tolist() == [0, -7, 0]


@pytest.mark.parametrize(
    ("fields", "shape", "message"),
    [
        ("", "1,3,4,4", "input_format is missing"),
        ("input_format: RGB888_U8 }\naipp_op { aipp_mode: dynamic", "1,3,4,4", "only static"),
        ("input_format: RGB888_U8 } aipp_op { input_format: RGB888_U8", "1,3,4,4", "already"),
        ("input_format: RGB888_U8 resize: true", "1,3,4,4", '"resize" is not supported'),
        ("input_format: RGB888_U8 mean_ch_0: 1", "1,3,4,4", "did you mean mean_chn_0"),
        ("input_format: RGB888_U8\ncrop = true", "1,3,4,4", "line 2"),
        ("input_format: RGB888_U8 min_chn_0: 0,5", "1,3,4,4", "line 1"),
        ("input_format: RGB888_U8 # }", "1,3,4,4", "closing brace"),
        ("input_format: RGB888_U8 crop: yes", "1,3,4,4", "true or false"),
        ("input_format: RGB888_U8 crop_size_w: -1", "1,3,4,4", "must be a size"),
        ("input_format: RGB888_U8 related_input_rank: 1", "1,3,4,4", "input number 1"),
        ("input_format: RGB888_U8 csc_switch: true", "1,3,4,4", "are missing"),
        ("input_format: RGB888_U8 src_image_size_w: 6", "1,3,4,4", "6 pixels in w"),
        ("input_format: RGB888_U8 crop: true load_start_pos_h: 1", "1,3,4,4", "at least 5"),
        ("input_format: RGB888_U8 src_image_size_w: 4", "1,3,4,-1", "is dynamic"),
        ("input_format: RGB888_U8", "1,4,4,3", "--input_format=NHWC"),
        ("input_format: YUV420SP_U8", "1,3,5,4", "must be even"),
    ],
)
def test_mistakes_are_named(refusal, fields, shape, message):
    assert message in refusal(*arguments(fields, shape))
