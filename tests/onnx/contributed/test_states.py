"""The layers that carry a state of fixed size, against ONNX Runtime."""

import numpy as np
import pytest

import ge
from tests.onnx.contributed.support import check, contributed, draw, kernels_of
from tests.onnx.support import Input, assert_close, one_node, weights

SIZES = {"n": 2, "s": 1}, {"n": 1, "s": 7}, {"n": 3, "s": 2}
X = Input("n", "s", 24)


@pytest.mark.parametrize(
    ("taps", "bias", "kept", "attrs"),
    [
        (3, None, 2, {}),
        (4, weights(6), 3, {"activation": "silu"}),
        (4, weights(6), None, {"activation": "swish"}),
        (3, None, 6, {"dilation": 3}),
        (1, None, None, {}),
    ],
)
def test_causal_convolution(taps, bias, kept, attrs):
    operands = [Input("n", 6, "s"), weights(6, 1, taps), bias, kept and Input("n", 6, kept)]
    check("CausalConvWithState", operands, SIZES, outputs=2, **attrs)


@pytest.mark.parametrize(
    ("op_type", "operands", "attrs"),
    [
        ("LinearAttentionGate", [X, weights(24), -np.abs(weights(24))], {}),
        ("LinearAttentionGate", [X, weights(24), -np.abs(weights(24)), X], {"outputs": 2}),
        ("GatedRMSNorm", [X, weights(8), X], {}),
        ("GatedRMSNorm", [X, weights(24), X], {"activation": "sigmoid", "epsilon": 0.1}),
    ],
)
def test_gates(op_type, operands, attrs):
    check(op_type, operands, SIZES, **attrs)


def linear_operands(heads, rule, decays, rates, has_past=True):
    """`heads` are those of the queries, the keys and the values."""
    q, k, v = (
        Input("n", "s", n * size, between=(-0.5, 0.5))
        for n, size in zip(heads, (8, 8, 5), strict=True)
    )
    decay = Input("n", "s", heads[2] * decays, between=(-1, 0)) if "gated" in rule else None
    rate = Input("n", "s", rates or heads[2], between=(0, 1)) if "delta" in rule else None
    return [q, k, v, Input("n", heads[2], 8, 5) if has_past else None, decay, rate]


@pytest.mark.parametrize("rule", ["linear", "gated", "delta", "gated_delta"])
@pytest.mark.parametrize(
    ("heads", "decays", "rates", "scale"),
    [
        ((2, 2, 2), 1, 0, 0.0),
        ((6, 2, 2), 8, 1, 0.3),
        ((2, 2, 4), 1, 0, 1.0),
        ((4, 1, 2), 8, 0, 0.0),
    ],
)
def test_linear_attention(rule, heads, decays, rates, scale):
    operands = linear_operands(heads, rule, decays, rates, has_past=scale != 0.3)
    attrs = {"q_num_heads": heads[0], "kv_num_heads": heads[2], "update_rule": rule}
    check("LinearAttention", operands, SIZES, outputs=2, scale=scale, **attrs)


@pytest.mark.parametrize("heads", [(4, 2, 2), (2, 2, 6)])
def test_the_standard_operator_has_the_kernel_unless_it_gives_every_state(heads):
    operands = linear_operands(heads, "gated_delta", 8, 0)
    attrs = {"q_num_heads": heads[0], "kv_num_heads": heads[1]}
    attrs |= {"v_num_heads": heads[2]} if heads[2] > heads[1] else {}
    results = []
    for outputs in 2, 3:
        model, inputs = one_node("LinearAttention", operands, outputs, 29, **attrs)
        with ge.compile(model) as compiled:
            assert ("linear_attention" in kernels_of(compiled)) == (outputs == 2)
            results.append(compiled.run(draw(inputs, SIZES[1])))
    np.testing.assert_array_equal(results[1].pop("y2")[:, -1], results[1]["y1"])
    assert_close(*results)


def test_a_batch_may_share_its_first_state():
    operands = linear_operands((2, 2, 2), "linear", 0, 0)
    attrs, results = {"q_num_heads": 2, "kv_num_heads": 2, "update_rule": "linear"}, []
    for batch in 1, 2:
        operands[3] = weights(1, 2, 8, 5).repeat(batch, 0)
        model, inputs = one_node("LinearAttention", operands, 2, 27, **attrs)
        results.append(ge.compile(model).run(draw(inputs, SIZES[0])))
    np.testing.assert_equal(*results)


@pytest.mark.parametrize(
    ("heads", "rule", "cause"),
    [((2, 2, 2), "linear", "no use for its decay"), ((1, 2, 2), "gated", "do not fit together")],
)
def test_the_standard_operator_is_strict(heads, rule, cause):
    attrs = {"q_num_heads": heads[0], "kv_num_heads": heads[1], "update_rule": rule}
    model, _ = one_node("LinearAttention", linear_operands(heads, "gated", 1, 0), 2, 27, **attrs)
    with pytest.raises(ge.ModelError, match=cause):
        ge.compile(model)


HEADS = {"q_num_heads": 2, "kv_num_heads": 2}


@pytest.mark.parametrize(
    ("op_type", "operands", "attrs", "cause"),
    [
        ("LinearAttention", [X, X, X], HEADS, "lacks its decay or its beta"),
        ("LinearAttention", [X, X, X], HEADS | {"update_rule": "other"}, '"other" is not known'),
        ("LinearAttention", [X, X, X], HEADS | {"state_window": 2}, '"state_window" is supported'),
        (
            "LinearAttention",
            [X, X, X],
            {"q_num_heads": 0, "kv_num_heads": 2, "update_rule": "linear"},
            "must be positive",
        ),
        ("CausalConvWithState", [X, weights(6, 1, 3)], {"ndim": 2}, "along one axis"),
        ("GatedRMSNorm", [X, weights(7), X], {}, "the width modulo that of the scale"),
        ("GatedRMSNorm", [X, weights(8), X], {"activation": "relu"}, 'activation "relu"'),
    ],
)
def test_refusals(op_type, operands, attrs, cause):
    with pytest.raises(ge.GeError, match=cause):
        ge.compile(contributed(op_type, operands, **attrs)[0])
