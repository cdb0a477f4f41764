"""Weights that are quantised in blocks, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import pytest

import ge
from ge_native import kernels
from tests.onnx.contributed.support import check, contributed, draw, kernels_of, with_constants
from tests.onnx.support import Input, assert_close, draw_feeds, peer, weights

ROWS = [{"n": 1, "s": rows} for rows in (1, 3, 9, 0)]
INDICES = Input("n", "s", dtype=np.int64, between=(-14, 14))


def levels(*shape, dtype=np.uint8):
    limits = ml_dtypes.iinfo(dtype)
    return np.random.default_rng(shape).integers(limits.min, limits.max + 1, shape).astype(dtype)


def product(depth=96, columns=21, block_size=32, bits=4, zeros=None, dtype=np.float32):
    count = -(-depth // block_size)
    operands = [
        Input("n", "s", depth, dtype=dtype),
        levels(columns, count, block_size * bits // 8),
        weights(columns, count, dtype=dtype) / 2**bits,
        {
            "packed": levels(columns, -(-count * bits // 8)),
            "float": weights(count, columns, dtype=dtype).T + 2 ** (bits - 1),
        }.get(zeros),
    ]
    return operands, {"K": depth, "N": columns, "block_size": block_size, "bits": bits}


@pytest.mark.parametrize(("depth", "block_size"), [(96, 32), (70, 16), (300, 128), (5, 256)])
@pytest.mark.parametrize(
    ("bits", "zeros"),
    [(4, None), (4, "packed"), (4, "float"), (8, None), (8, "packed"), (2, None), (2, "packed")],
)
def test_product(depth, block_size, bits, zeros):
    operands, attrs = product(depth, 21, block_size, bits, zeros)
    check("MatMulNBits", [*operands, None, weights(21)], ROWS, **attrs)


@pytest.mark.parametrize("zeros", [None, "packed"])
@pytest.mark.parametrize("block_size", [16, 32, 64, 256])
def test_inputs_are_rounded_as_by_the_peer(block_size, zeros):
    operands, attrs = product(512, 21, block_size, zeros=zeros)
    check("MatMulNBits", operands, ROWS, accuracy_level=4, **attrs)


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_a_constant_input_is_folded(accuracy_level):
    (_, *constants), attrs = product(zeros="packed")
    operands = [weights(5, 96), *constants]
    model, _ = contributed("MatMulNBits", operands, accuracy_level=accuracy_level, **attrs)
    with ge.compile(model) as compiled:
        assert "block_matmul" not in kernels_of(compiled)
        assert_close(compiled.run({}), peer(model)({}))


def test_flat_scales_and_zero_points():
    (x, matrix, scales, zeros), attrs = product(zeros="packed")
    check("MatMulNBits", [x, matrix, scales.ravel(), zeros.ravel()], ROWS, **attrs)


def test_rows_in_any_block():
    (x, w, scales, zeros), attrs = product(zeros="packed")
    order = np.random.default_rng(0).permutation(96).astype(np.int32) // 32
    check("MatMulNBits", [x, w, scales, None, order], ROWS, **attrs)
    # ONNX Runtime 1.32 ignores packed zero points here, though its schema does not.
    model, _ = contributed("MatMulNBits", [x, w, scales, zeros, order], **attrs)
    w, zeros = (np.stack([y % 16, y // 16], -1).reshape(21, -1).astype("f") for y in (w, zeros))
    found = ge.compile(model).run({"x0": np.eye(96, dtype="f")[None]})["y0"][0]
    np.testing.assert_allclose(found.T, (w - zeros[:, order]) * scales[:, order], 1e-6)


@pytest.mark.parametrize("spoil", [np.transpose, np.int32])
def test_scales_that_do_not_fit(spoil):
    (x, matrix, scales, _), attrs = product()
    with pytest.raises(ge.ShapeError, match=r"the scales must be float\[21, 3\]"):
        ge.compile(contributed("MatMulNBits", [x, matrix, spoil(scales)], **attrs)[0])


def test_a_projection_that_is_left_out():
    (x, matrix, scales, _), attrs = product()
    check("MatMulNBits", [x, matrix[:0], scales[:0], None, None, weights(21)], **attrs)


def test_float16():
    operands, attrs = product(zeros="packed", dtype=np.float16)
    check("MatMulNBits", operands, ROWS, **attrs)


@pytest.mark.parametrize("accuracy_level", [0, 4])
def test_a_saved_product_stays_small_and_is_lowered_again(accuracy_level, tmp_path, monkeypatch):
    operands, attrs = product(1024, 200, zeros="packed")
    model, inputs = contributed("MatMulNBits", operands, accuracy_level=accuracy_level, **attrs)
    ge.compile(model).save(tmp_path / "net.om")
    assert (tmp_path / "net.om").stat().st_size < 1024 * 200
    monkeypatch.setattr(kernels, "VERSION", -1)
    with ge.load(tmp_path / "net.om") as loaded:
        assert kernels_of(loaded) == ["block_matmul"]
        feeds = draw(inputs, ROWS[2])
        assert_close(loaded.run(feeds), peer(model)(feeds))


def test_an_epilogue_joins_the_product():
    (_, w, scales, _), _ = product()
    model = with_constants(
        """g (float[n, 96] x, float[n, 21] r) => (float[n, 21] y, float[n, 21] z) {
            p = com.microsoft.MatMulNBits<K=96, N=21, block_size=32>(x, w, scales)
            biased = Add(p, bias)
            total = Add(biased, r)
            y = Tanh(total)
            q = com.microsoft.MatMulNBits<K=96, N=21, block_size=32, accuracy_level=4>(x, w, scales)
            z = Mul(q, bias)
        }""",
        w=w,
        scales=scales,
        bias=weights(21),
    )
    feeds = draw_feeds(model, {"n": 5})
    with ge.compile(model) as compiled:
        assert sorted(kernels_of(compiled)) == ["block_matmul", "block_matmul", "elementwise"]
        assert_close(compiled.run(feeds), peer(model)(feeds))


def test_a_tied_table_is_stored_once():
    (_, w, scales, _), _ = product(256, 1000, 128)
    model = with_constants(
        """g (int64[n] ids) => (float[n, 1000] y) {
            table = Reshape(w, shape)
            x = com.microsoft.GatherBlockQuantized<block_size=128>(table, ids, scales)
            y = com.microsoft.MatMulNBits<K=256, N=1000, block_size=128>(x, w, scales)
        }""",
        w=w,
        scales=scales,
        shape=np.int64([1000, 128]),
    )
    feeds = {"ids": np.int64([999, 0, -3, 17])}
    with ge.compile(model) as compiled:
        assert compiled._open().ge_model.weights.nbytes < 1.5 * w.nbytes
        assert_close(compiled.run(feeds), peer(model)(feeds))


@pytest.mark.parametrize(
    ("dtype", "real", "depth", "has_zeros"),
    [
        (ml_dtypes.uint4, np.float32, 256, True),
        (ml_dtypes.int4, np.float32, 250, False),
        (np.uint8, np.float32, 250, False),
        (np.int8, np.float16, 256, True),
    ],
)
@pytest.mark.parametrize(
    ("axis", "table", "product"),
    [(1, "m", "MatMul(x, t)"), (1, "m", "Gemm<transB=1>(x, m)"), (0, "t", "MatMul(x, m)")],
)
def test_a_tied_table_of_standard_operators(axis, table, product, dtype, real, depth, has_zeros):
    w, scales = levels(1024, depth, dtype=dtype), (weights(1024, 2) / 1024).astype(real)
    zeros = levels(1024, 2, dtype=dtype) if has_zeros else np.zeros((1024, 2), dtype)
    constants = {"w": w, "scales": scales} | ({"zeros": zeros} if has_zeros else {})
    model = with_constants(
        f"""g (int64[n] ids) => (x, y) {{
            m = DequantizeLinear<axis={axis}, block_size=128>({", ".join(constants)})
            t = Transpose(m)  x = Gather({table}, ids)  y = {product}
        }}""",
        **{name: x if axis else x.T for name, x in constants.items()},
    )
    step, zero = (np.repeat(x, 128, 1)[:, :depth].astype(np.float32) for x in (scales, zeros))
    matrix, ids = ((w.astype(np.float32) - zero) * step).astype(real), np.int64([999, 0, -3])
    with ge.compile(model) as compiled:
        packed_bytes = w.size * ml_dtypes.iinfo(dtype).bits // 8
        assert compiled._open().ge_model.weights.nbytes < 1.5 * packed_bytes
        found = compiled.run({"ids": ids})
        np.testing.assert_array_equal(found["x"], matrix[ids], strict=True)
        assert_close({"y": found["y"]}, {"y": matrix[ids] @ matrix.T})
        assert compiled.run({"ids": ids[:0]})["x"].shape == (0, depth)
        with pytest.raises(ge.GeError, match="index"):
            compiled.run({"ids": np.int64([1024])})


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8, np.uint8])
@pytest.mark.parametrize(("block_size", "kernel"), [(48, "block_matmul"), (40, "matmul_packed")])
def test_standard_operators(block_size, kernel, dtype, transposed, has_zeros):
    constants = {"w": levels(100, 21, dtype=dtype), "scales": weights(3, 21) / 64}
    constants |= {"zeros": levels(3, 21, dtype=dtype)} if has_zeros else {}
    names = ", ".join(constants)
    model = with_constants(
        f"""g (float[n, 100] x) => (float[n, 21] y) {{
            m = DequantizeLinear<axis={+transposed}, block_size={block_size}>({names})
            y = {"Gemm<transB=1>" if transposed else "MatMul"}(x, m)
        }}""",
        **{name: x.T if transposed else x for name, x in constants.items()},
    )
    feeds = draw_feeds(model, {"n": 5})
    with ge.compile(model) as compiled:
        assert kernels_of(compiled) == [kernel]
        assert_close(compiled.run(feeds), peer(model)(feeds))


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("bits", [2, 4, 8])
def test_gather_from_bytes(bits, has_zeros):
    zeros = levels(12, -(-3 * bits // 8)) if has_zeros else None
    operands = [levels(12, 5 * bits), INDICES, weights(12, 3), zeros]
    check("GatherBlockQuantized", operands, bits=bits, block_size=16)


@pytest.mark.parametrize("has_zeros", [False, True])
@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
@pytest.mark.parametrize(("axis", "along"), [(0, 2), (2, 0), (1, 1), (-1, -2)])
def test_gather_from_nibbles(axis, along, dtype, has_zeros):
    shape = [12, 20, 34]
    by_block = [-(-n // 16) if i == along % 3 else n for i, n in enumerate(shape)]
    zeros = levels(*by_block, dtype=dtype) if has_zeros else None
    operands = [levels(*shape, dtype=dtype), INDICES, weights(*by_block), zeros]
    attrs = {"gather_axis": axis, "quantize_axis": along, "block_size": 16}
    model, inputs = contributed("GatherBlockQuantized", operands, **attrs)
    feeds = draw(inputs, {"n": 2, "s": 9})
    assert_close(ge.compile(model).run(feeds), peer(model)(feeds))


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes(quant_type):
    operands = [Input("n", 35), levels((35 * 7 + 1) // 2), weights(4)]
    check("MatMulBnb4", operands, tolerance=1e-6, K=35, N=7, block_size=64, quant_type=quant_type)


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"bits": 3}, "3 bits are not supported"),
        ({"block_size": 24}, "power of 2"),
        ({"block_size": 0}, "power of 2"),
        ({"block_size": 2**62}, "B must be uint8"),
        ({"K": 64}, "the last dim of A"),
        ({"N": 22}, r"B must be uint8\[22, 48\]"),
        ({"N": -21}, "B must be uint8"),
        ({"weight_prepacked": 1}, "only when it is off"),
    ],
)
def test_refusals(changed, cause):
    operands, attrs = product()
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(contributed("MatMulNBits", operands, **attrs | changed)[0])
