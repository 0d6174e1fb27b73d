"""Facts about groups of ONNX operators that several passes need."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


BROADCASTING = _names("""
    Add Sub Mul Div Pow Mod Max Min Sum Mean And Or Xor Equal Greater GreaterOrEqual Less LessOrEqual Where PRelu
    BitShift BitwiseAnd BitwiseOr BitwiseXor
""")
ELEMENTWISE = BROADCASTING | _names("""
    Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Cast Ceil Celu Clip Cos Cosh Elu Erf Exp Floor Gelu HardSigmoid
    HardSwish Identity IsInf IsNaN LeakyRelu Log Mish Neg Not Reciprocal Relu Round Selu Shrink Sigmoid Sign Sin Sinh
    Softplus Softsign Sqrt Swish Tan Tanh ThresholdedRelu
""")
RANDOM = _names("Bernoulli Dropout Multinomial RandomNormal RandomNormalLike RandomUniform RandomUniformLike")
READS_ONLY_SHAPE = _names("Shape Size")
SHAPE_FROM_ANY_INPUT = _names("""
    BlackmanWindow Compress ConstantOfShape HammingWindow HannWindow If ImageDecoder Loop MelWeightMatrix
    NonMaxSuppression NonZero Range Scan SequenceAt SplitToSequence StringNormalizer StringSplit Unique
""")
"""The shape of the result depends on the values of any input."""
SHAPE_FROM_LATER_INPUTS = _names("""
    AffineGrid CenterCropPad Col2Im DFT Expand MaxUnpool OneHot Pad ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp
    ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare Reshape Resize STFT Slice Split Squeeze Tile
    TopK Unsqueeze
""")
"""The shape of the result depends on the values of the inputs after the first."""
LAYOUT_SENSITIVE = _names("""
    AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalMaxPool GridSample
    InstanceNormalization LRN MaxPool Resize SpaceToDepth
""")
"""Converted to channels-last for a provider that prefers it and gives no other answer."""
CHANGED_AFTER_OLDEST_OPSET = {"DFT": 20, "GridSample": 20, "GroupNormalization": 21, "HammingWindow": 29}
"""The opset from which the same node means something else, or is no longer valid."""
