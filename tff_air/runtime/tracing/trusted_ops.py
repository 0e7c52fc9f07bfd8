"""The ops that are handed to XLA. Any other makes its stage run as plain TensorFlow.

XLA has more, but some of them drop TensorFlow's errors (`Cholesky`, `InvertPermutation`), give
another valid answer (`Qr`, `Svd`), lose the far tail (`Ndtri`), or give shapes that depend on the
data (`Where`, `Unique`).
"""

ELEMENTWISE = frozenset(
    """
    Abs Acos Acosh Add AddN AddV2 Angle Asin Asinh Atan Atan2 Atanh Bitcast BitwiseAnd BitwiseOr
    BitwiseXor Cast Ceil ClipByValue Complex ComplexAbs Conj Cos Cosh Digamma Div DivNoNan Elu
    EluGrad Equal Erf Erfc Erfinv Exp Expm1 Floor FloorDiv FloorMod Greater GreaterEqual Imag Inv
    Invert IsFinite IsInf IsNan LeakyRelu LeakyReluGrad LeftShift Less LessEqual Lgamma Log Log1p
    LogicalAnd LogicalNot LogicalOr Maximum Minimum Mod Mul MulNoNan Neg NotEqual OnesLike Pow
    Real RealDiv Reciprocal ReciprocalGrad Relu Relu6 Relu6Grad ReluGrad RightShift Rint Round Rsqrt
    RsqrtGrad Select SelectV2 Selu SeluGrad Sigmoid SigmoidGrad Sign Sin Sinh Softplus SoftplusGrad
    Softsign SoftsignGrad Sqrt SqrtGrad Square SquaredDifference Sub Tan Tanh TanhGrad TruncateDiv
    TruncateMod Xdivy Xlog1py Xlogy ZerosLike
    """.split()  # noqa: SIM905
)
# These leave examples apart wherever their axis comes through at its full length.
REARRANGING = frozenset(
    """
    ArgMax ArgMin BiasAdd ConcatV2 ExpandDims OneHot Pack Pad PadV2 Slice Split SplitV Squeeze
    StridedSlice Tile Transpose Unpack
    """.split()  # noqa: SIM905
)
# These leave examples apart if they lie along the first axis.
BATCHED = frozenset(
    """
    AvgPool AvgPoolGrad Conv2D Conv2DBackpropInput DepthwiseConv2dNative
    DepthwiseConv2dNativeBackpropInput InTopKV2 LogSoftmax MaxPool MaxPoolGrad Softmax
    SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits TopKV2
    """.split()  # noqa: SIM905
)
PRODUCTS = frozenset({"BatchMatMulV2", "BatchMatMulV3", "Einsum", "MatMul"})
# These add up over the examples.
SUMS = frozenset(
    {"BiasAddGrad", "Conv2DBackpropFilter", "DepthwiseConv2dNativeBackpropFilter", "L2Loss"}
)
REDUCTIONS = frozenset({"All", "Any", "Max", "Mean", "Min", "Prod", "Sum"})
FOURIER = frozenset({"FFT", "FFT2D", "IFFT", "IFFT2D"})
_OTHERS = frozenset(
    """
    BatchToSpaceND BroadcastTo ConjugateTranspose Cumprod Cumsum DepthToSpace Diag DiagPart Fill
    GatherNd GatherV2 MatrixBandPart MatrixDiagPartV3 MatrixDiagV3 MatrixSetDiagV3
    MirrorPad Range Reshape ReverseV2 Roll ScatterNd SpaceToBatchND SpaceToDepth StridedSliceGrad
    TensorScatterAdd TensorScatterMax TensorScatterMin TensorScatterSub TensorScatterUpdate
    UnsortedSegmentProd UnsortedSegmentSum
    """.split()  # noqa: SIM905
)

TRUSTED = ELEMENTWISE | REARRANGING | BATCHED | PRODUCTS | SUMS | REDUCTIONS | FOURIER | _OTHERS
