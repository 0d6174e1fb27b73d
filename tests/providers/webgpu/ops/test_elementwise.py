"""Elementwise operators keep IEEE's special values and small relative errors, where WGSL's built-ins need not."""

import math

import numpy as np
import pytest

from tests.oracle import check_op, model_of, node, normal, webgpu_session

NAN, INF = np.nan, np.inf
SPECIAL = [NAN, INF, -INF, 0.0, -0.0, 1, -1, 0.5, -0.5, 2, -2, 2.5, 3.5, 88.5, 89, -89, 1000, -1000, 3e38, -3e38]
MAGNITUDES = np.concatenate(
    [
        np.geomspace(1e-30, 1e38, 500),
        np.linspace(0.01, 90, 2000),
        np.linspace(0.01, 3, 500),
        1 + np.geomspace(1e-7, 0.1, 40),
        1 - np.geomspace(1e-7, 0.1, 40),
        np.arange(1, 101) * np.pi / 2,
    ]
)
SWEEP = np.concatenate([SPECIAL, MAGNITUDES, -MAGNITUDES, [7]]).astype(np.float32)
INTEGER_TYPES = [np.int8, np.uint8, np.int32, np.uint32, np.int64, np.uint64]
erf = np.vectorize(math.erf)


def run(op_type, *inputs, **attributes):
    feeds = {f"x{index}": x for index, x in enumerate(inputs)}
    return webgpu_session(model_of([node(op_type, feeds, ["y"], **attributes)], feeds, opset=29)).run(None, feeds)[0]


def assert_follows(got, function, *inputs, rtol, atol=2e-38):
    """Against float64, for each element alone. GPUs may flush subnormal results to zero."""
    with np.errstate(all="ignore"):
        want = function(*(x.astype(np.float64) for x in inputs)).astype(np.float32)
    wrong = ~np.isclose(got, want, rtol, atol, equal_nan=True)
    assert not wrong.any(), list(zip(*(each[wrong][:8].tolist() for each in (*inputs, got, want))))


def pairs(values, others=None, dtype=np.float32):
    left, right = np.meshgrid(np.array(values, dtype), np.array(values if others is None else others, dtype))
    return left.ravel(), right.ravel()


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


# WGSL lets exp be off by 3 + 2|x| units in the last place, which is 2e-5 at the end of its range.
FUNCTIONS = {
    **{name: (getattr(np, name.lower()), 0) for name in ("Abs", "Ceil", "Floor", "Round", "Sign")},
    **{name: (getattr(np, name.lower()), 2e-6) for name in ("Sqrt", "Log", "Log1p", "Reciprocal", "Tanh")},
    **{name: (getattr(np, name.lower()), 2e-6) for name in ("Sin", "Cos", "Tan", "Asin", "Acos", "Atan")},
    **{name: (getattr(np, name.lower()), 2e-6) for name in ("Asinh", "Acosh", "Atanh")},
    **{name: (getattr(np, name.lower()), 3e-5) for name in ("Exp", "Expm1", "Sinh", "Cosh")},
    "Erf": (erf, 3e-6),
    "Sigmoid": (sigmoid, 3e-5),
    "Relu": (lambda x: np.maximum(x, 0), 0),
    "LeakyRelu": (lambda x: np.where(x < 0, 0.01 * x, x), 1e-6),
    "Elu": (lambda x: np.where(x < 0, np.expm1(x), x), 2e-6),
    "Softplus": (lambda x: np.logaddexp(x, 0), 3e-5),
    "Softsign": (lambda x: x / (1 + abs(x)), 1e-6),
}
ACTIVATIONS = {
    "Gelu": lambda x: x / 2 * (1 + erf(x / 2**0.5)),
    "HardSigmoid": lambda x: np.clip(0.2 * x + 0.5, 0, 1),
    "HardSwish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
    "Mish": lambda x: x * np.tanh(np.logaddexp(x, 0)),
    "Swish": lambda x: x * sigmoid(x),
}


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_a_function_is_accurate_over_all_floats(op_type):
    function, rtol = FUNCTIONS[op_type]
    assert_follows(run(op_type, SWEEP), function, SWEEP, rtol=rtol)


@pytest.mark.parametrize("op_type", ACTIVATIONS)
def test_an_activation_is_accurate_and_keeps_nan(op_type):
    x = SWEEP[SWEEP != -INF]
    assert_follows(run(op_type, x), ACTIVATIONS[op_type], x, rtol=3e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("op_type", "inputs"), [("Gelu", 1), ("QuickGelu", 1), ("FastGelu", 1), ("FastGelu", 2), ("BiasGelu", 2)]
)
def test_microsoft_activations(op_type, inputs):
    check_op(op_type, *[4 * normal(2, 3, 5), normal(5)][:inputs], domain="com.microsoft")


def test_bias_add():
    x, bias, skip = normal(1, 2, 320), normal(320), normal(1, 2, 320, seed=1)
    check_op("BiasAdd", x, bias, skip, want=x + bias + skip, domain="com.microsoft")


@pytest.mark.parametrize(
    ("op_type", "function"),
    [
        ("Equal", np.equal),
        ("Less", np.less),
        ("GreaterOrEqual", np.greater_equal),
        ("Max", np.maximum),
        ("Min", np.minimum),
    ],
)
def test_comparisons_see_nan(op_type, function):
    a, b = pairs(SPECIAL)
    np.testing.assert_array_equal(run(op_type, a, b), function(a, b), strict=True)


def test_clip_keeps_nan_and_lets_the_upper_bound_win():
    x = np.float32(SPECIAL)
    check_op("Clip", x, np.float32(-1), np.float32(2), want=x.clip(-1, 2))
    check_op("Clip", x, np.float32(3), np.float32(2), want=x.clip(3, 2))


def test_division_by_zero_and_by_huge_numbers():
    a, b = pairs(SPECIAL)
    assert_follows(run("Div", a, b), np.divide, a, b, rtol=4e-7)


def test_a_whole_quotient_of_whole_numbers_is_exact():
    quotients, divisors = pairs(range(-100, 100), range(1, 200))
    np.testing.assert_array_equal(run("Div", quotients * divisors, divisors), quotients)


def test_pow_follows_c():
    bases = [*SPECIAL, 1e-20, 0.999, 1.001, 10, -10, 12345.678]
    a, b = pairs(bases, [*SPECIAL, 3, -3, 0.1, 1.9, -7.3, 31, 33, -33, 37.5])
    assert_follows(run("Pow", a, b), np.power, a, b, rtol=1e-5)


@pytest.mark.parametrize("exponent", [2, 3, 0.5])
def test_pow_with_a_constant_exponent(exponent):
    check_op("Pow", np.float32([-2000, -2, 0, 3, 1e-3]), np.float32(exponent), fixed=[1], tolerance=1e-6)


def test_pow_of_integers_is_exact():
    want = np.int64([3**39, -(7**21), 1, 0, -1, 1])
    check_op("Pow", np.int64([3, -7, 0, 2, -1, 1]), np.int32([39, 21, 0, -1, -3, -2]), want=want)
    check_op("Pow", np.int32([9, 3, -2, 10]), np.float32([0.5, 19, 3, 0.5]), want=np.int32([3, 3**19, -8, 3]))


@pytest.mark.parametrize(("fmod", "function"), [(1, np.fmod), (0, np.mod)])
def test_the_remainder_of_floats_is_exact(fmod, function):
    a, b = pairs([*SPECIAL, 0.1, -0.3, 1e10, 7e-20])
    assert_follows(run("Mod", a, b, fmod=fmod), function, a, b, rtol=0)


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.int64, np.uint64])
def test_integer_division_and_remainders_with_any_signs(dtype):
    limits = np.iinfo(dtype)
    a, b = pairs([n for n in (limits.min + 1, -7, -3, -1, 1, 3, 6, 7, limits.max) if n >= limits.min], dtype=dtype)
    check_op("Div", a, b, want=(a - np.fmod(a, b)) // b)
    check_op("Mod", a, b, want=np.mod(a, b))
    check_op("Mod", a, b, want=np.fmod(a, b), fmod=1)


@pytest.mark.parametrize("dtype", INTEGER_TYPES)
def test_integers_wrap_around_at_their_own_width(dtype):
    limits = np.iinfo(dtype)
    a, b = pairs([limits.min, 0, 1, 5, limits.bits - 1, limits.bits, limits.max], dtype=dtype)
    check_op("Mul", a, b, want=a * b)
    check_op("BitShift", a, b, want=a << b, direction="LEFT", opset=28)
    check_op("BitShift", a, b, want=a >> b, direction="RIGHT", opset=28)


@pytest.mark.parametrize(("op_type", "function"), [("Sum", np.sum), ("Mean", np.mean), ("Max", np.max)])
def test_more_inputs_than_binding_slots(op_type, function):
    inputs = [normal(3, 1 if seed % 3 else 4, seed=seed) for seed in range(20)]
    want = function(np.broadcast_arrays(*inputs), axis=0)
    check_op(op_type, *inputs, want=want, options={"limits": "browser"})


def test_a_float16_mean_does_not_overflow_on_the_way():
    check_op("Mean", *[np.float16([60000, 1])] * 20, want=np.float16([60000, 1]))


@pytest.mark.parametrize("shapes", [[(2, 0), (2, 1)], [(), ()], [(3, 1, 5), (4, 1)], [(2, 4), (4,)]])
def test_broadcasting_with_empty_and_scalar_sides(shapes):
    check_op("Sub", normal(*shapes[0]), normal(*shapes[1], seed=1))


def test_dropout_drops_nothing():
    x = normal(2, 3)
    check_op("Dropout", x, np.float32(0.5), np.array(False), fixed=[2], outputs=2, want=[x, np.ones((2, 3), bool)])
