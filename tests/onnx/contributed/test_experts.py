"""Mixtures of experts, against ONNX Runtime."""

import numpy as np
import pytest

import ge
from tests.onnx.contributed.support import check, contributed, draw
from tests.onnx.support import Input, assert_close, peer, weights

EXPERTS, WIDTH, INNER = 5, 64, 32
SIZES = {"n": 1}, {"n": 2}, {"n": 19}
X, SCORES = Input("n", WIDTH), Input("n", EXPERTS)
SWIGLU = {"activation_type": "swiglu", "swiglu_fusion": 1}
LIMITED = SWIGLU | {"activation_alpha": 1.702, "activation_beta": 1.0, "swiglu_limit": 0.8}


def layers(attrs):
    """The shapes of the two layers' weights."""
    halves = 2 if attrs.get("activation_type") == "swiglu" else 1
    return (EXPERTS, halves * INNER, WIDTH), (EXPERTS, WIDTH, INNER)


def float_operands(attrs, has_bias=True, x=X, scores=SCORES):
    pairs = [(weights(*shape) / 6, weights(*shape[:2])) for shape in layers(attrs)]
    return [x, scores, *(y for w, bias in pairs for y in (w, bias if has_bias else None))]


@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"activation_type": "gelu", "k": 2},
        {"activation_type": "silu", "k": 5, "normalize_routing_weights": 1},
        {"activation_type": "identity", "k": 3},
        SWIGLU | {"k": 2, "normalize_routing_weights": 1},
        LIMITED | {"k": 2},
    ],
    ids=str,
)
@pytest.mark.parametrize("has_bias", [False, True])
def test_mixture(attrs, has_bias):
    check("MoE", float_operands(attrs, has_bias), SIZES, **attrs)


def test_a_batch_of_sequences_and_one_without_tokens():
    operands = float_operands(SWIGLU, x=Input("n", "s", WIDTH), scores=Input("t", EXPERTS))
    model, inputs = contributed("MoE", operands, k=2, **SWIGLU)
    with ge.compile(model) as compiled:
        feeds = draw(inputs, {"n": 2, "s": 3, "t": 6})
        assert_close(compiled.run(feeds), peer(model)(feeds))
        assert compiled.run(draw(inputs, {"n": 2, "s": 0, "t": 0}))["y0"].shape == (2, 0, WIDTH)
        with pytest.raises(ge.ShapeError, match="a router's shape"):
            compiled.run(draw(inputs, {"n": 2, "s": 3, "t": 5}))


def test_the_halves_of_swiglu_may_follow_each_other():
    operands = float_operands(SWIGLU, has_bias=False)
    model, inputs = contributed("MoE", operands, k=2, **SWIGLU)
    operands[2] = np.concatenate([operands[2][:, ::2], operands[2][:, 1::2]], 1)
    other, _ = contributed("MoE", operands, k=2, **SWIGLU | {"swiglu_fusion": 2})
    feeds = draw(inputs, SIZES[2])
    assert_close(ge.compile(other).run(feeds), peer(model)(feeds))


def test_an_expert_that_no_token_takes_adds_nothing():
    operands = float_operands({})
    operands[2][3] = np.nan
    model, inputs = contributed("MoE", operands, k=2)
    feeds = draw(inputs, SIZES[2])
    feeds["x1"][:, 3] = -np.inf
    assert np.isfinite(ge.compile(model).run(feeds)["y0"]).all()


def quantised_operands(bits, block_size, has_zeros=False, shares=None):
    rng, operands, zeros = np.random.default_rng(0), [X, SCORES], []
    for experts, columns, depth in layers(SWIGLU):
        blocks = (depth // block_size,) if block_size else ()
        operands += [
            rng.integers(0, 256, (experts, columns, depth * bits // 8), np.uint8),
            np.float32(rng.uniform(0.2, 0.4, (experts, columns, *blocks)) / 2**bits),
            weights(experts, columns),
        ]
        if has_zeros:
            zeros.append(rng.integers(0, 256, (experts, columns, blocks[0] * bits // 8), np.uint8))
    return [*operands, None, None, None, *(zeros or [None, None]), None, shares]


@pytest.mark.parametrize(
    ("bits", "block_size", "options"),
    [
        (4, 32, {}),
        (4, 16, {"has_zeros": True}),
        (4, 0, {}),
        (8, 0, {}),
        (2, 16, {}),
    ],
)
def test_quantised_mixture(bits, block_size, options):
    attrs = LIMITED | {"expert_weight_bits": bits, "normalize_routing_weights": 1, "k": 2}
    attrs |= {"block_size": block_size} if block_size else {}
    check("QMoE", quantised_operands(bits, block_size, **options), SIZES, **attrs)


@pytest.mark.parametrize("normalize", [0, 1])
def test_shares_that_are_given(normalize):
    operands = quantised_operands(4, 32, shares=Input("n", EXPERTS, between=(0.1, 1)))
    check(
        "QMoE", operands, SIZES, k=3, block_size=32, normalize_routing_weights=normalize, **SWIGLU
    )


def test_a_quantised_mixture_normalises_only_if_asked():
    """The peer always does."""
    model, inputs = contributed("QMoE", quantised_operands(4, 32), block_size=32, **SWIGLU)
    feeds = draw(inputs, SIZES[2])
    odds = np.exp(feeds["x1"])
    share = odds.max(1, keepdims=True) / odds.sum(1, keepdims=True)
    assert_close(ge.compile(model).run(feeds), {"y0": peer(model)(feeds)["y0"] * share})


@pytest.mark.parametrize("op_type", ["MoE", "QMoE"])
def test_equal_scores(op_type):
    operands = float_operands(SWIGLU) if op_type == "MoE" else quantised_operands(4, 0)
    model, inputs = contributed(op_type, operands, k=2, normalize_routing_weights=1, **SWIGLU)
    feeds = draw(inputs, {"n": 2}) | {"x1": np.float32([[3, 1, 1, 0, 0], [0] * 5])}
    assert_close(ge.compile(model).run(feeds), peer(model)(feeds))


def test_a_shared_expert():
    check("GatedAdd", [X, X, Input("n", 1)], SIZES)


@pytest.mark.parametrize(
    ("op_type", "operands", "attrs", "cause"),
    [
        ("MoE", float_operands({}), {"k": 6}, "cannot choose 6 of 5 experts"),
        ("MoE", float_operands({}), {"activation_type": "swiglu"}, "both of its halves"),
        ("MoE", float_operands({}), {"activation_type": "other"}, 'activation "other"'),
        ("MoE", float_operands({}, scores=Input("n", 4)), {}, "the numbers of experts"),
        ("MoE", float_operands({}), {"use_sparse_mixer": 1}, '"use_sparse_mixer" is supported'),
        ("QMoE", quantised_operands(4, 32), {"quant_type": "fp4"}, 'type "fp4"'),
        ("QMoE", quantised_operands(4, 32), SWIGLU | {"block_size": 16}, "the scales must be"),
    ],
)
def test_refusals(op_type, operands, attrs, cause):
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(contributed(op_type, operands, **attrs)[0])
