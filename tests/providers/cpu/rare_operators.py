"""One-node cases of the standard operators that models rarely use, with their attributes varied."""

import itertools

import ml_dtypes
import numpy as np
from onnx import TensorProto

from tests.providers.cpu.oracle import normal, whole

CASES = []
i64, f32 = np.int64, np.float32


def case(op_type, *inputs, **details):
    """A tuple of values for an attribute gives one case for each."""
    choices = [value if isinstance(value, tuple) else (value,) for value in details.values()]
    CASES.extend((op_type, inputs, dict(zip(details, chosen))) for chosen in itertools.product(*choices))


def texts(*values):
    return np.array(values, object)


SPECIAL = f32([-np.inf, -2.5, -0.5, -0.0, 0.5, 1, 3, np.inf, np.nan])
for dtype in np.float32, np.float16:
    x = normal(3, 4, dtype=dtype)
    case("Selu", x, alpha=(1.5, 0.5), gamma=2.0, tolerance=10 * np.finfo(dtype).eps)
    case("Softsign", x, tolerance=10 * np.finfo(dtype).eps)
    case("ThresholdedRelu", x, alpha=(0.0, -0.5))
    case("Hardmax", x.round(), axis=(0, -1))
    case("IsInf", SPECIAL.astype(dtype), detect_negative=(0, 1), detect_positive=(0, 1))
for op_type in "Celu", "IsInf", "Selu", "Shrink", "Softsign", "ThresholdedRelu":
    case(op_type, f32(-2))
    case(op_type, normal(0, 2))
case("Selu", SPECIAL)
case("Celu", SPECIAL[:-1], alpha=(1.0, 2.0, -1.0))
case("Hardmax", normal(0, 3))
for x in SPECIAL, whole(-5, 5, 7, dtype=np.int32), whole(0, 5, 7, dtype=np.uint8):
    case("Shrink", x, bias=(0.0, 1.0), lambd=1.5)
case("BitShift", whole(0, 255, 3, 4, dtype=np.uint8), np.uint8([0, 1, 5, 7]), direction=("LEFT", "RIGHT"))
case("BitShift", np.uint64([2**63, 5]), np.uint64(3), direction=("LEFT", "RIGHT"))
case("BitCast", normal(2, 3), to=TensorProto.INT32, opset=26)
case("BitCast", np.int32(7), to=TensorProto.FLOAT, opset=26)

for x in normal(3, 4, 2), f32([[0, 0], [-1, 2]]):
    case("LpNormalization", x, p=(1, 2), axis=(0, -1))
case("GlobalLpPool", normal(2, 3, 4, 5), p=(1, 2, 3))
case("GlobalLpPool", normal(2, 3, 4), p=2)
case("MeanVarianceNormalization", normal(2, 3, 4, 5), axes=([0, 2, 3], [1], [-1]))
case("MeanVarianceNormalization", normal(2, 3, 4, 5))
for x in normal(2, 3, 4), whole(1, 4, 2, 3, 4, dtype=np.int32):
    for axis in 1, -1:
        case("CumProd", x, i64(axis), exclusive=(0, 1), reverse=(0, 1), opset=26)
case("Det", normal(2, 3, 3))
case("Det", normal(1, 1))

for axis in {}, {"axis": 0}, {"axis": -1}:
    case("Compress", normal(3, 4), np.array([True, False, True]), **axis)
    case("Compress", normal(3, 2), np.array([False, True, False, True]), **axis)
    case("Unique", whole(0, 2, 6, 5), sorted=(0, 1), outputs=(1, 4), **axis)
    case("Unique", whole(0, 3, 9).astype(f32), sorted=(0, 1), outputs=(2, 4), **axis)
case("Compress", texts("a", "b"), np.array([False, True]))
case("Unique", texts("b", "a", "b", ""), sorted=(0, 1), outputs=4)
case("Unique", normal(0), sorted=(0, 1), outputs=4)
case("DepthToSpace", normal(2, 8, 2, 3), blocksize=2, mode=("DCR", "CRD"))
case("SpaceToDepth", normal(2, 3, 4, 6), blocksize=2)
case("EyeLike", normal(3, 4), k=(0, 1, -2, 5), dtype=(TensorProto.FLOAT, TensorProto.INT64))
case("EyeLike", whole(0, 2, 2, 3, dtype=np.int32))
for depth in i64(4), i64([4]):
    case("OneHot", i64([[0, -1, 3], [4, -5, -4]]), depth, f32([0.1, 1e8]), axis=(0, 1, -1))
case("OneHot", f32([1.0, 2.0]), f32(3), f32([-np.inf, 0]))
case("OneHot", i64([1]), i64(3), i64([7, 2]))
case("OneHot", i64([1, 0]), i64(2), texts("off", "on"))
case("ReverseSequence", normal(4, 3, 2), i64([4, 0, 2]))
case("ReverseSequence", normal(3, 4), i64([4, 1, 3]), batch_axis=0, time_axis=1)
case("TensorScatter", normal(2, 2, 5, 3), normal(2, 2, 2, 3), i64([3, 0]), opset=24)
case("TensorScatter", normal(2, 5, 3), normal(2, 2, 3), i64([4, 7]), mode="circular", axis=1, opset=24)
case("TensorScatter", normal(2, 5, 3), normal(2, 2, 3), opset=24)

for op_type in "BlackmanWindow", "HammingWindow", "HannWindow":
    case(op_type, i64(7), periodic=(0, 1), output_datatype=(TensorProto.FLOAT, TensorProto.DOUBLE))
for sizes, edges in ((8, 16, 8192), (0, 4096)), ((20, 256, 16000), (80, 7600)):
    case("MelWeightMatrix", *map(i64, sizes), *map(f32, edges))
for length in None, i64(5), i64(9):
    case("DFT", normal(2, 6, 3, 1), length, i64(1), onesided=(0, 1), tolerance=1e-4)
    case("DFT", normal(2, 3, 6, 2), length, inverse=(0, 1), tolerance=1e-4)
for length in None, i64(10), i64(11):
    case("DFT", normal(2, 6, 2), length, inverse=1, onesided=1, tolerance=1e-4)
case("DFT", normal(2, 6, 3, 2), axis=(1, 2), opset=17, tolerance=1e-4)
case("STFT", normal(2, 30, 1), i64(4), normal(8), onesided=(0, 1), tolerance=1e-4)
case("STFT", normal(2, 30, 1), i64(7), None, i64(9), tolerance=1e-4)
case("STFT", normal(1, 30, 2), i64(4), normal(8), i64(8), onesided=0, tolerance=1e-4)

case("AffineGrid", normal(2, 2, 3), i64([2, 1, 3, 4]), align_corners=(0, 1))
case("AffineGrid", normal(2, 3, 4), i64([2, 1, 2, 3, 4]), align_corners=(0, 1))
SAMPLING = {"padding_mode": ("zeros", "border", "reflection"), "align_corners": (0, 1), "tolerance": 1e-4}
case("GridSample", normal(2, 2, 4, 5), normal(2, 3, 3, 2), mode=("linear", "nearest", "cubic"), **SAMPLING)
case("GridSample", normal(1, 2, 3, 4, 5), normal(1, 2, 3, 2, 3), mode=("linear", "nearest"), **SAMPLING)
case("GridSample", normal(1, 1, 4, 5), normal(1, 3, 3, 2), mode=("bilinear", "bicubic"), opset=16)
case("Col2Im", normal(2, 8, 12), i64([4, 5]), i64([2, 2]))
case("Col2Im", normal(1, 4, 10), i64([4, 5]), i64([2, 2]), strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 2])
case("Col2Im", normal(1, 6, 3), i64([5]), i64([3]))
case("DeformConv", normal(2, 2, 4, 4), normal(3, 2, 2, 2), normal(2, 8, 3, 3), opset=22)
deformed = normal(1, 4, 5, 4), normal(4, 2, 2, 2), normal(1, 16, 3, 3), normal(4), normal(1, 8, 3, 3)
case("DeformConv", *deformed, group=2, offset_group=2, strides=[2, 1], dilations=[1, 2], pads=[1, 0, 0, 1], opset=22)
pooled = normal(1, 2, 2, 2), i64([[[[0, 3], [9, 14]], [[17, 18], [24, 31]]]])
case("MaxUnpool", *pooled, kernel_shape=[2, 2], strides=[2, 2])
case("MaxUnpool", *pooled, i64([1, 2, 5, 5]), kernel_shape=[2, 2], strides=[2, 2])
case("MaxUnpool", normal(1, 1, 3), i64([[[0, 2, 3]]]), kernel_shape=[2], strides=[2], pads=[1, 1])
regions = normal(2, 2, 6, 7), f32([[0, 0, 5, 5], [1.5, 2, 9, 3], [2, 2, 2, 2]]), i64([0, 1, 1])
ALIGNING = {"sampling_ratio": (0, 2), "coordinate_transformation_mode": ("half_pixel", "output_half_pixel")}
case("RoiAlign", *regions, mode=("avg", "max"), output_height=2, output_width=3, spatial_scale=0.75, **ALIGNING)
corners = f32([[0, 0, 0, 6, 5], [1, 1, 3, 9, 4], [1, -5, -3, 2, 2], [0, 4, 4, 1, 1], [0, 20, 20, 30, 30]])
case("MaxRoiPool", regions[0], corners, pooled_shape=([2, 3], [7, 7]), spatial_scale=(1.0, 0.5))
boxes = abs(normal(2, 12, 4)) * 2, abs(normal(2, 3, 12))
case("NonMaxSuppression", *boxes, i64([3]), f32([0.2]), f32([0.4]), center_point_box=(0, 1))
case("NonMaxSuppression", *boxes, i64(20), f32(0.1))
case("NonMaxSuppression", *boxes, i64([20]))
case("NonMaxSuppression", *boxes)
case("NonMaxSuppression", boxes[0], boxes[1].round(), i64([20]), f32([0]), f32([1]))
case("Upsample", normal(1, 2, 3, 4), f32([1, 1, 2, 1.5]), mode=("nearest", "linear"), opset=9)

heads = normal(2, 4, 3, 8), normal(2, 2, 5, 8), normal(2, 2, 5, 6)
for mask in None, normal(3, 5), normal(2, 1, 3, 5) > -1:
    case("Attention", *heads, mask, is_causal=(0, 1), softcap=(0.0, 2.0), opset=23)
case("Attention", *heads, None, normal(2, 2, 4, 8), normal(2, 2, 4, 6), outputs=4, scale=0.3, opset=23)
case("Attention", *heads, normal(3, 5), outputs=["y", "", "", "qk"], qk_matmul_output_mode=(0, 1, 2, 3), opset=23)
case("Attention", *heads, None, None, None, i64([5, 4]), opset=24)
case("Attention", normal(2, 3, 8), normal(2, 5, 4), normal(2, 5, 6), q_num_heads=2, kv_num_heads=1, opset=23)

case("RegexFullMatch", texts(["ab1", "é"], ["", "a\n"]), pattern=(r"\w+\d?", r"[^b]*", r"(?i)A.*"))
case("StringConcat", texts(["a"], ["é "]), texts("", "b", "c"))
case("StringConcat", np.array("a", object), np.array("b", object))
for split in {}, {"delimiter": ","}, {"delimiter": ",", "maxsplit": 1}, {"maxsplit": 1}:
    case("StringSplit", texts(["a,b,,c", " x  y z "], ["", "é"]), outputs=2, **split)
for words in texts("The", "big Cat", "the cat", "a"), texts(["the", "A"]), texts("the"):
    NORMALIZING = {"case_change_action": ("NONE", "LOWER", "UPPER"), "locale": "C"}
    case("StringNormalizer", words, stopwords=["the", "a"], is_case_sensitive=(0, 1), **NORMALIZING)
case("StringNormalizer", texts("Two  Words", "", "x"), case_change_action="LOWER", locale="C")
GRAMS = {"ngram_counts": [0, 3], "ngram_indexes": [4, 0, 1, 3, 2], "max_gram_length": 2, "min_gram_length": (1, 2)}
GRAMS |= {"max_skip_count": (0, 2), "mode": ("TF", "IDF", "TFIDF"), "weights": [0.5, 1, 2, 3, 4]}
case("TfIdfVectorizer", whole(0, 3, 2, 9), pool_int64s=[0, 1, 2, 0, 1, 2, 2], **GRAMS)
case("TfIdfVectorizer", texts(*"abccab"), pool_strings=list("abcabcc"), **GRAMS)

for x in (
    SPECIAL,
    f32([0.1, 1e10, 1.5e-7, 123456.79]),
    np.float64([0.1, 1 / 3]),
    i64([-3, 2**60]),
    np.array([True, False]),
):
    case("Cast", x, to=TensorProto.STRING)
case("Cast", np.float16([0.1, 3]), to=TensorProto.STRING)
case("Cast", texts("1", "-0", "0", "12", " 7"), to=(TensorProto.INT64, TensorProto.UINT8, TensorProto.BOOL))
case("Cast", texts("1.9", "-2.5"), to=TensorProto.INT32)
case("Cast", texts("1e-3", "-INF", "NaN", "+inf", "3"), to=(TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE))
case("Cast", texts("a"), to=TensorProto.STRING)
case("CastLike", i64([4, -1]), texts("a"))
for narrow in ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, ml_dtypes.bfloat16, ml_dtypes.int4:
    case("Cast", f32([0, 1, 3, -6]).astype(narrow), to=(TensorProto.FLOAT, TensorProto.INT32), constants=[0])
eight_bits = normal(2, 3).astype(ml_dtypes.float8_e4m3fn)
case("DequantizeLinear", eight_bits, f32([0.5, 2, 3]), constants=[0])
case("BatchNormalization", normal(5), *f32([[2], [3], [4], [5]]))

MICROSOFT = {"domain": "com.microsoft"}
case("ExpandDims", normal(2, 3), np.int32(-1), **MICROSOFT)
case("GatherND", normal(3, 4, 2), np.int32([[2, 1], [0, 3]]), **MICROSOFT)
case("GridSample", normal(1, 2, 4, 5), normal(1, 3, 3, 2), mode=("bilinear", "nearest"), **MICROSOFT)
case("Inverse", normal(2, 3, 3) + 3 * np.eye(3, dtype=f32), **MICROSOFT)
case("MatMulInteger16", whole(-9000, 9000, 2, 3, dtype=np.int16), whole(-9000, 9000, 3, 4, dtype=np.int16), **MICROSOFT)
case("Pad", normal(3, 4), i64([1, 0, 2, 1]), f32([7]), mode=("constant", "reflect"), **MICROSOFT)
case("Range", i64(2), i64(6), **MICROSOFT)
case("Range", f32(2), f32(-1), f32(-0.5), **MICROSOFT)
case("TransposeMatMul", normal(3, 2), normal(3, 4), transA=1, alpha=0.5, **MICROSOFT)
case("Trilu", normal(3, 4), i64(1), upper=(0, 1), **MICROSOFT)
