"""The C declarations, as Vivante's driver has them, and the one place where statuses become exceptions."""

import ctypes
from ctypes import POINTER, c_char_p, c_float, c_int8, c_int32, c_size_t, c_uint16, c_uint32, c_void_p
from typing import Any

from quantkit_openvx.errors import DriverError, StatusError

TYPE_SCALAR, TYPE_ARRAY, TYPE_IMAGE, TYPE_TENSOR = 0x80D, 0x80E, 0x80F, 0x815
QUANT_NONE, QUANT_FIXED_POINT, QUANT_AFFINE, QUANT_PER_CHANNEL = range(4)
READ_ONLY, WRITE_ONLY = 0x11001, 0x11002
HOST_MEMORY = 0xE001
SATURATE, ROUND_TO_EVEN, ROUND_SIZES_DOWN, PAD_WITH_CONSTANT = 0xA001, 0x12002, 0x1A000, 0x70C000
NEAREST, BILINEAR = 0x4000, 0x4001
MAX_POOL, AVERAGE_POOL, AVERAGE_POOL_WITHOUT_PADDING = 0x1B000, 0x1B001, 0x71B001
STATIC = 0
INPUT = 0
MAX_RANK = 6

REFERENCE_TYPE = 0x80001
CONTEXT_VERSION, CONTEXT_IMPLEMENTATION = 0x80101, 0x80105
IMPLEMENTATION_NAME_SIZE = 64
KERNEL_PARAMETERS, KERNEL_NAME = 0x80400, 0x80401
KERNEL_NAME_SIZE = 256
PARAMETER_DIRECTION, PARAMETER_META_FORMAT = 0x80501, 0x80505
SCALAR_TYPE = 0x80D00
ARRAY_ITEM_TYPE, ARRAY_LENGTH, ARRAY_CAPACITY = 0x80E00, 0x80E01, 0x80E02
IMAGE_WIDTH, IMAGE_HEIGHT, IMAGE_FORMAT = 0x80F00, 0x80F01, 0x80F02
TENSOR_RANK, TENSOR_DIMS, TENSOR_TYPE, TENSOR_POSITION = 0x81500, 0x81501, 0x81502, 0x81503
TENSOR_QUANT_FORMAT, TENSOR_ZERO_POINT, TENSOR_SCALE = 0x781500, 0x781501, 0x781502
TENSOR_LIFETIME = 0x781505


class _AffineData(ctypes.Structure):
    _fields_ = (("scale", c_float), ("zero_point", c_int32))


class _PerChannelData(ctypes.Structure):
    _fields_ = (
        ("axis", c_uint32),
        ("scale_count", c_uint32),
        ("scales", POINTER(c_float)),
        ("zero_point_count", c_uint32),
        ("zero_points", POINTER(c_int32)),
    )


class _PerGroupData(ctypes.Structure):
    _fields_ = (
        ("_axis_and_sizes", c_int32 * 3),
        ("_scales", c_void_p),
        ("_count", c_int32),
        ("_zeros", c_void_p),
    )


class _QuantData(ctypes.Union):
    _fields_ = (
        ("position", c_int8),
        ("affine", _AffineData),
        ("per_channel", _PerChannelData),
        ("_per_group", _PerGroupData),
    )


class TensorCreateParams(ctypes.Structure):
    _fields_ = (
        ("rank", c_uint32),
        ("dims", POINTER(c_uint32)),
        ("element_type", c_int32),
        ("quant_format", c_int32),
        ("quant", _QuantData),
        ("sparsity", c_int32),
    )


# A board's driver refuses any size but its own. Up to release 6.4.15 the structure ends with the per-channel
# fields; per-group fields and then sparsity came later. Each is the start of the next.
_TENSOR_PARAMS_SIZES = (
    TensorCreateParams.quant.offset + ctypes.sizeof(_PerChannelData),
    ctypes.sizeof(TensorCreateParams),
    TensorCreateParams.sparsity.offset,
)


class _KhronosConvolution(ctypes.Structure):
    _fields_ = (
        *((name, c_size_t) for name in ("left", "top")),
        *((name, c_int32) for name in ("overflow", "rounding", "size_rounding")),
        *((name, c_size_t) for name in ("gap_x", "gap_y")),
    )


class _PaddedConvolution(ctypes.Structure):
    _fields_ = (
        ("khronos", _KhronosConvolution),
        *((name, c_size_t) for name in ("right", "bottom")),
        ("pad_mode", c_int32),
        ("pad_value", c_void_p),
    )


class ConvolutionParams(ctypes.Structure):
    _fields_ = (
        ("padded", _PaddedConvolution),
        *((name, c_uint32) for name in ("stride_x", "stride_y")),
        ("depth_multiplier", c_int32),
    )


class PoolingParams(ctypes.Structure):
    _fields_ = (
        ("kind", c_int32),
        *((name, c_uint32) for name in ("width", "height", "left", "right", "top", "bottom")),
        ("size_rounding", c_int32),
        *((name, c_uint32) for name in ("stride_x", "stride_y")),
    )


class SoftmaxParams(ctypes.Structure):
    _fields_ = (("beta", c_float), ("axis", c_int32))


class ResizeParams(ctypes.Structure):
    _fields_ = tuple((name, c_int32) for name in ("method", "align_corners", "half_pixel_centers"))


class ImageAddressing(ctypes.Structure):
    _fields_ = (
        *((name, c_int32) for name in ("dim_x", "dim_y", "stride_x", "stride_y")),
        *((name, c_uint32) for name in ("scale_x", "scale_y", "step_x", "step_y")),
        ("stride_x_bits", c_uint16),
    )


Rectangle = c_uint32 * 4  # left, top, right, bottom

_ref = _ptr = c_void_p
_enum, _u32, _size = c_int32, c_uint32, c_size_t
_QUERY = (_ref, _enum, _ptr, _size)
_OBJECTS = ("Context", "Graph", "Kernel", "Node", "Parameter", "Tensor", "Image", "Array", "Scalar")

_RETURN_OBJECT = {
    "vxCreateContext": (),
    "vxCreateGraph": (_ref,),
    "vxCreateGenericNode": (_ref, _ref),
    "vxTensorAddNode": (_ref, _ref, _ref, _enum, _ref),
    "vxTensorSubtractNode": (_ref, _ref, _ref, _enum, _ref),
    "vxTensorMultiplyNode": (_ref, _ref, _ref, _ref, _enum, _enum, _ref),
    "vxTensorCopyNode": (_ref, _ref, _ref),
    "vxConvolutionLayer": (_ref, _ref, _ref, _ref, _ptr, _size, _ref),
    "vxFullyConnectedLayer": (_ref, _ref, _ref, _ref, _enum, _enum, _ref),
    "vxActivationLayer": (_ref, _ref, _enum, c_float, c_float, _ref),
    "vxLeakyReluLayer": (_ref, _ref, c_float, _ref),
    **dict.fromkeys(
        ("vxPoolingLayer2", "vxSoftmaxLayer2", "vxTensorScaleNode", "vxConcatIndefiniteLayer"),
        (_ref, _ref, _ptr, _size, _ref),
    ),
    "vxCreateTensorObjectArray": (_ref, _u32, _ptr),
    "vxImportKernelFromURL": (_ref, c_char_p, _ptr),
    "vxGetKernelParameterByIndex": (_ref, _u32),
    "vxCreateTensor2": (_ref, _ptr, _size),
    "vxCreateImage": (_ref, _u32, _u32, _u32),
    "vxCreateImageFromROI": (_ref, _ptr),
    "vxCreateArray": (_ref, _enum, _size),
    "vxCreateScalar": (_ref, _enum, _ptr),
}
_RETURN_STATUS = {
    **{f"vxRelease{name}": (_ptr,) for name in _OBJECTS},
    **{f"vxQuery{name}": _QUERY for name in (*_OBJECTS, "MetaFormatAttribute")},
    "vxReleaseObjectArray": (_ptr,),
    "vxSetTensorAttribute": _QUERY,
    "vxGetStatus": (_ref,),
    "vxSetParameterByIndex": (_ref, _u32, _ref),
    "vxVerifyGraph": (_ref,),
    "vxProcessGraph": (_ref,),
    "vxIdentifyGraphInputsAndOutputs": (_ref, _u32, _ptr, _u32, _ptr),
    "vxGenerateNBG": (_ref, _ptr, _ptr),
    "vxCopyTensorPatch": (_ref, _size, _ptr, _ptr, _ptr, _ptr, _enum, _enum),
    "vxMapImagePatch": (_ref, _ptr, _u32, _ptr, _ptr, _ptr, _enum, _enum, _u32),
    "vxUnmapImagePatch": (_ref, _size),
    "vxAddArrayItems": (_ref, _size, _ptr, _size),
    "vxTruncateArray": (_ref, _size),
    "vxCopyArrayRange": (_ref, _size, _size, _size, _ptr, _enum, _enum),
    "vxCopyScalar": (_ref, _ptr, _enum, _enum),
}


class Api:
    """The functions of one loaded library, as attributes. Each raises instead of returning a failure."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._library = library
        self._tensor_params_sizes: tuple[int, ...] = _TENSOR_PARAMS_SIZES

    def has(self, name: str) -> bool:
        """Whether the library has this function."""
        return hasattr(self._library, name)

    def create_tensor(self, context: int, params: TensorCreateParams) -> int:
        """vxCreateTensor2, with the size that this driver takes. The first tensor settles which that is."""
        for size in self._tensor_params_sizes:
            try:
                tensor = self.vxCreateTensor2(context, ctypes.byref(params), size)
            except StatusError as error:
                refusal = error
            else:
                self._tensor_params_sizes = (size,)
                return tensor
        raise refusal

    def __getattr__(self, name: str) -> Any:
        # Bound on first use, so that an older driver is refused only for what it really lacks.
        creates = name in _RETURN_OBJECT
        if not creates and name not in _RETURN_STATUS:
            raise AttributeError(name)
        if not self.has(name):
            raise DriverError(f"{self._library._name} has no {name}; a newer Vivante driver is needed")
        function: Any = self._library[name]
        function.argtypes = (_RETURN_OBJECT if creates else _RETURN_STATUS)[name]
        function.restype = c_void_p if creates else c_int32
        if name != "vxGetStatus":
            # A failed creation gives NULL or an error object, and vxGetStatus understands both.
            function.errcheck = lambda result, *_: _checked(
                name, self.vxGetStatus(result) if creates else result, result
            )
        setattr(self, name, function)
        return function


def _checked(call: str, status: int, result: int) -> int:
    if status:
        raise StatusError(call, status)
    return result


def query(function: Any, reference: int, attribute: int, c_type: Any) -> Any:
    """One attribute through a vxQuery function. The driver insists on the size of `c_type`."""
    result = c_type()
    function(reference, attribute, ctypes.byref(result), ctypes.sizeof(result))
    return result.value if hasattr(result, "value") else list(result)
