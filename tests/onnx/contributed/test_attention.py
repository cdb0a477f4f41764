"""ONNX Runtime's attention operators, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import helper

import ge
from tests.onnx.contributed.support import check, contributed, draw, kernels_of
from tests.onnx.support import Input, assert_close, host_tasks, peer, weights

SIZES = [{"n": n, "s": s, "p": p, "t": s + p} for n, s, p in [(3, 5, 4), (1, 1, 7), (2, 2, 0)]]
X, PROJECTION, BIAS = Input("n", "s", 24), weights(24, 48) / 2, weights(48)
Q, KV, CACHE = Input("n", "s", 16), Input("n", "t", 16), Input("n", 2, "p", 8)
PAST = Input(2, "n", 2, "p", 8)
ANGLES = np.arange(40, dtype=np.float32)[:, None] * np.float32(0.7) ** np.arange(8, dtype="f")


def flags(*shape, between=(0, 2)):
    return Input(*shape, dtype=np.int32, between=between)


def tables(pairs):
    return np.cos(ANGLES[:, :pairs]), np.sin(ANGLES[:, :pairs])


@pytest.mark.parametrize(
    ("rest", "attrs"),
    [
        ([], {}),
        ([], {"unidirectional": 1, "scale": 0.2}),
        ([flags("n", between=(1, 2))], {}),
        ([flags("n", "s")], {"mask_filter_value": -3.0}),
        ([flags("n", "s", "s")], {"mask_filter_value": -3.0}),
        ([flags("n", 1)], {"mask_filter_value": -3.0}),
        ([None, None, Input(1, 2, "s", "s")], {}),
        ([None, PAST], {"outputs": 2, "unidirectional": 1}),
        ([flags("n", "t"), PAST], {"outputs": 2, "unidirectional": 1, "mask_filter_value": -3.0}),
        ([], {"qkv_hidden_sizes": [12, 12, 24], "rotary_embedding_dim": 0}),
        ([flags("n", "s")], {"unidirectional": 1, "mask_filter_value": -np.inf}),
    ],
)
def test_attention(rest, attrs):
    check("Attention", [X, PROJECTION, BIAS, *rest], SIZES, num_heads=2, **attrs)


def test_a_mask_of_ends_and_starts():
    model, inputs = contributed("Attention", [X, PROJECTION, BIAS, flags("m")], num_heads=2)
    feeds = draw(inputs, {"n": 2, "s": 5, "m": 0})
    with ge.compile(model) as compiled:
        for feeds["x3"] in np.int32([5, 4, 2, 1]), np.int32([5, 4]):
            assert_close(compiled.run(feeds), peer(model)(feeds))
        with pytest.raises(ge.ShapeError, match="the length of the mask must be"):
            compiled.run(feeds | {"x3": np.int32([5, 4, 2])})


@pytest.mark.parametrize("past", [[], [PAST]])
def test_quantised_attention(past):
    x = Input("n", "s", 24, dtype=np.uint8, between=(0, 256))
    matrix = np.random.default_rng(0).integers(-60, 60, (24, 48), np.int8)
    lengths = flags("n", between=(1, 2)) if past else None
    operands = [x, matrix, BIAS, 0.01, 0.005, lengths, np.uint8(120), np.int8(0), *past]
    check("QAttention", operands, SIZES, num_heads=2, unidirectional=1, outputs=1 + len(past))


@pytest.mark.parametrize(
    ("operands", "attrs"),
    [
        ([Q, KV, KV], {}),
        ([Q, KV, Input("n", "t", 6), weights(38)], {"scale": 0.1}),
        ([Q, KV, KV, None, flags("n", "t")], {"mask_filter_value": -3.0}),
        ([Q, KV, KV, None, flags("n", between=(1, 2)), Input("n", 1, "s", "t")], {}),
        ([Q, Input("n", 2, "t", 8), Input("n", 2, "t", 8), BIAS], {}),
        ([Input("n", 1, 16), KV, KV], {"unidirectional": 1}),
        ([Q, Q, Q], {"unidirectional": 1, "outputs": 3}),
        ([Q, Q, Q, BIAS, None, None, CACHE, CACHE], {"unidirectional": 1, "outputs": 3}),
        ([Q, Q, Q, None, None, Input(1, 2, "s", "t"), CACHE, CACHE], {"outputs": 3}),
    ],
)
def test_multi_head_attention(operands, attrs):
    check("MultiHeadAttention", operands, SIZES, num_heads=2, **attrs)


def test_causal_attention_to_more_keys_is_refused():
    model, inputs = contributed("MultiHeadAttention", [Q, KV, KV], num_heads=2, unidirectional=1)
    with pytest.raises(ge.ShapeError, match="the number of causal queries must be 1 or"):
        ge.compile(model).run(draw(inputs, SIZES[0]))


@pytest.mark.parametrize("count", [2, 3])
def test_packed_inputs(count):
    """ONNX Runtime has them only on GPUs."""
    plain, inputs = contributed("MultiHeadAttention", [Q, Q, Q, BIAS], num_heads=2)
    feeds = draw(inputs, SIZES[0])
    parts = [x.reshape(3, 5, 2, 8) for x in feeds.values()]
    given = [*[feeds["x0"]] * (3 - count), np.stack(parts[-count:], 3)]
    operands = [*(Input(*x.shape) for x in given), *[None] * (count - 1), BIAS]
    packed, _ = contributed("MultiHeadAttention", operands, num_heads=2)
    assert_close(ge.compile(packed).run(dict(zip(feeds, given, strict=False))), peer(plain)(feeds))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("x", "places", "pairs", "attrs"),
    [
        (Q, ("n", "s"), 4, {}),
        (Q, (1,), 8, {}),
        (Input("n", 3, "s", 8), ("n", "s"), 4, {}),
        (Input("n", 3, "s", 8), (1,), 2, {"rotary_embedding_dim": 4, "num_heads": 3}),
        (X, ("n", "s"), 2, {"rotary_embedding_dim": 4, "num_heads": 2}),
    ],
)
def test_rotary_embedding(x, places, pairs, attrs, interleaved):
    operands = [x, Input(*places, dtype=np.int64, between=(0, 30)), *tables(pairs)]
    check("RotaryEmbedding", operands, SIZES, interleaved=interleaved, **attrs)


@pytest.mark.parametrize("layout", [0, 1])
@pytest.mark.parametrize(
    ("x", "attrs"),
    [
        (Input("n", 3, "s", 16), {"mrope_section": [3, 3, 2]}),
        (Input("n", "s", 32), {"mrope_section": [5, 1, 2], "interleaved": 1, "num_heads": 2}),
        (Input("n", 2, "s", 16), {"mrope_section": [2, 6, 0], "scale": 0.7}),
        (
            Input("n", "s", 48),
            {"mrope_section": [4, 2, 2], "rotary_embedding_dim": 16, "num_heads": 2},
        ),
    ],
)
def test_rotary_embedding_by_sections(x, attrs, layout):
    operands = [x, Input(3, "n", "s", dtype=np.int64, between=(0, 30)), *tables(8)]
    check("MRotaryEmbedding", operands, SIZES, mrope_layout=layout, **attrs)


def grouped(packed=False, extras=(), size=16, **attrs):
    """As exporters write it: the lengths come from a mask, and the cache's dims are dynamic."""
    new = [Input("n", "s", 8 * size), None, None]
    new = new if packed else [Input("n", "s", n * size) for n in (4, 2, 2)]
    cache = Input("n", "h", "p", "d")
    operands = [*new, cache, cache, flags("n"), flags("n", "t"), *extras]
    attrs = {"num_heads": 4, "kv_num_heads": 2} | attrs
    model, inputs = contributed("GroupQueryAttention", operands, outputs=3, **attrs)
    model.graph.node[0].input[6] = "total"
    model.graph.node.insert(0, helper.make_node("Shape", ["x6"], ["length"], start=1))
    model.graph.node.insert(1, helper.make_node("Cast", ["length"], ["total"], to=6))
    return model, inputs


def step(inputs, new, cached, total, lengths):
    feeds = draw(inputs, {"n": len(lengths), "s": new, "p": cached, "t": total, "h": 2, "d": 16})
    return feeds | {"x5": np.int32(lengths) - 1}


def valid_parts(outputs, lengths):
    """What lies beyond a sequence's length is not specified."""
    y, *caches = outputs.values()
    parts = [y[i, :n] for i, n in enumerate(lengths)]
    parts += [x[i, :, :n] for i, n in enumerate(lengths) for x in caches]
    return {"shapes": np.array([x.size for x in outputs.values()]), **dict(enumerate(parts))}


STEPS = [  # new tokens, the cache's size, the total length, and that of each sequence
    (6, 0, 6, [6]),
    (6, 0, 6, [6, 3, 1]),
    (1, 7, 8, [8]),
    (1, 7, 8, [4, 8]),
    (3, 9, 12, [12]),
    (1, 20, 8, [8, 5]),
    (5, 20, 5, [5]),
]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"packed": True, "scale": 0.1},
        {"extras": tables(8), "do_rotary": 1},
        {"extras": tables(8), "do_rotary": 1, "rotary_interleaved": 1, "packed": True},
        {"local_window_size": 3},
        {"softcap": 1.5},
        {"softcap": -1.0, "qk_norm_epsilon": 0.1, "kv_cache_bit_width": 0},
        {"causal": 0},
        {"smooth_softmax": 1},
        {"extras": [None, None, None, Input("n", 1, "s", "t")]},
        {"extras": [None, None, None, Input(1, 4, "s", "t"), weights(4)]},
    ],
    ids=lambda options: "-".join(options),
)
def test_group_query_attention(options):
    model, inputs = grouped(**options)
    expected = peer(model)
    with ge.compile(model) as compiled:
        assert not host_tasks(compiled)
        for *sizes, lengths in STEPS:
            feeds = step(inputs, *sizes, lengths)
            assert_close(*(valid_parts(run(feeds), lengths) for run in (compiled.run, expected)))


@pytest.mark.parametrize("capacity", [4, 5, 9])
@pytest.mark.parametrize("options", [{}, {"extras": tables(8), "do_rotary": 1, "softcap": 2.0}])
def test_a_windowed_cache(capacity, options):
    model, inputs = grouped(sliding_window_cache=1, local_window_size=4, **options)
    steps = [(2, [2]), (3, [5]), (11, [11]), (7, [20]), (6, [6, 6]), (1, [3, 10, 17])]
    expected = peer(model)
    with ge.compile(model) as compiled:
        assert not host_tasks(compiled)
        for new, lengths in steps + [(1, [n]) for n in range(1, 17)]:
            feeds = step(inputs, new, capacity, max(lengths), lengths)
            found, wanted = compiled.run(feeds), expected(feeds)
            for i, length in enumerate(lengths):
                kept = next(n for n in range(length, 0, 3 - capacity) if n <= capacity)
                parts = (
                    {name: x[i, ..., : kept if x.ndim == 4 else length, :] for name, x in y.items()}
                    for y in (found, wanted)
                )
                assert_close(*parts)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ((1, 3, 8, [8]), "the capacity of a windowed cache"),
        ((1, 4, 8, [9]), "out of range"),
        ((1, 4, 8, [8, 0]), "out of range"),
    ],
)
def test_lengths_that_do_not_fit_a_window(sizes, cause):
    model, inputs = grouped(sliding_window_cache=1, local_window_size=4)
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(model).run(step(inputs, *sizes))


def test_positions_that_are_given():
    places = Input("n", "s", dtype=np.int64, between=(0, 30))
    model, inputs = grouped(extras=[*tables(8), places], do_rotary=1)
    with ge.compile(model) as compiled:
        for new, cached in (1, 7), (3, 4), (4, 0):
            feeds = step(inputs, new, cached, new + cached, [new + cached])
            if not cached:  # ONNX Runtime reads only the first position of a prompt
                feeds["x9"] = np.arange(5, 5 + new)[None]
            assert_close(compiled.run(feeds), peer(model)(feeds))


def test_a_total_length_that_is_an_input():
    operands = [Q, Q, Q, CACHE, CACHE, flags("n"), flags()]
    model, inputs = contributed(
        "GroupQueryAttention", operands, outputs=3, num_heads=2, kv_num_heads=2
    )
    feeds = draw(inputs, SIZES[1]) | {"x5": np.int32([7]), "x6": np.array(8, np.int32)}
    assert_close(ge.compile(model).run(feeds), peer(model)(feeds))


def test_neither_keys_nor_masks_are_repeated():
    with ge.compile(grouped()[0]) as compiled:
        ops = compiled._open().ge_model.graphs[0].ops
    (fused,) = (op for op in ops if op.type == "FusedGroupedAttention")
    assert fused.input_descs[3].shape[1] == 1
    producers = {op.id: op.type for op in ops}
    assert [producers[edge.producer] for edge in fused.inputs[1:3]] == ["ScatterRows"] * 2


def test_the_cache_is_copied_once():
    model, inputs = grouped(packed=True)
    with ge.compile(model) as compiled:
        assert kernels_of(compiled).count("attention") == 1
        ops = [op for op in compiled._open().ge_model.graphs[0].ops if op.type == "ScatterRows"]
        assert [op.input_offsets[0] == op.output_offsets[0] for op in ops] == [True, True]
        feeds = step(inputs, 1, 20, 8, [8])
        before = feeds["x3"].copy()
        compiled.run(feeds)
        np.testing.assert_array_equal(feeds["x3"], before)


@pytest.mark.parametrize(
    ("sizes", "cause"),
    [
        ((1, 7, 8, [9]), "out of range"),
        ((1, 7, 8, [9, 8]), "out of range"),
        ((1, 20, 8, [9]), "out of range"),
        ((1, 7, 8, [8, 0]), "out of range"),
        ((1, 3, 8, [8]), "the number of new tokens"),
        ((4, 3, 2, [2]), "the total length"),
    ],
)
def test_lengths_that_do_not_fit(sizes, cause):
    model, inputs = grouped()
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(model).run(step(inputs, *sizes))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"k_quant_type": "PER_TENSOR"}, '"k_quant_type" is supported only when it is off'),
        ({"sliding_window_cache": 1}, "needs causal local attention"),
        ({"local_window_size": 0}, "would see no key"),
        ({"do_rotary": 2}, "must be 0 or 1"),
        ({"do_rotary": "x"}, '"do_rotary" must be an integer'),
        ({"num_heads": None}, '"num_heads" is missing'),
        ({"do_rotary": 1}, "needs cos_cache"),
        ({"num_heads": 0}, "must be positive"),
        ({"num_heads": 5}, "the width modulo the heads"),
        ({"extras": [*[None] * 5, weights(1)]}, "input 12 is not supported"),
    ],
)
def test_refusals(options, cause):
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(grouped(**options)[0])
