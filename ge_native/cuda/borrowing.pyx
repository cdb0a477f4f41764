"""Takes other libraries' device arrays by DLPack, and checks them against a model's ports."""

cimport numpy as cnp
from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_IsValid, PyCapsule_SetName

from ge_native.cuda cimport dlpack, pool
from ge_native.cuda.arrays cimport data_type_of, name_of
from ge_native.cuda.dlpack cimport DataType, ExchangeApi, Tensor, Unversioned, Versioned
from ge_native.sim.state cimport FIRST_CARD

from ge.errors import ArgumentError, ShapeError

cnp.import_array()


cdef inline bint is_card(int device_type) noexcept:
    return device_type == dlpack.CUDA or device_type == dlpack.CUDA_MANAGED


cdef const ExchangeApi *exchange_api(value) except? NULL:
    capsule = getattr(type(value), "__dlpack_c_exchange_api__", None)
    if not PyCapsule_IsValid(capsule, "dlpack_exchange_api"):
        return NULL
    cdef const ExchangeApi *table = <ExchangeApi *>PyCapsule_GetPointer(
        capsule, "dlpack_exchange_api"
    )
    return table if table.major == dlpack.MAJOR_VERSION else NULL


cdef int take_directly(DeviceArray array, value, const ExchangeApi *table) except -1:
    """Returns whether the value is on a card."""
    cdef void *stream = NULL
    table.export(value, &array.versioned)
    cdef const Tensor *tensor = &array.versioned.tensor
    if not is_card(tensor.device_type):
        return False
    table.current_stream(dlpack.CUDA, tensor.device_id, &stream)
    array.user = <uintptr_t>stream if stream else <uintptr_t>pool.DEFAULT_STREAM
    return True


cdef int take_capsule(DeviceArray array, value, uintptr_t stream) except -1:
    """The producer has the stream wait for its work."""
    try:
        capsule = value.__dlpack__(stream=stream, max_version=(dlpack.MAJOR_VERSION, 1))
    except TypeError:  # it knows no versions
        capsule = value.__dlpack__(stream=stream)
    if PyCapsule_IsValid(capsule, "dltensor_versioned"):
        array.versioned = <Versioned *>PyCapsule_GetPointer(capsule, "dltensor_versioned")
        PyCapsule_SetName(capsule, "used_dltensor_versioned")
        if array.versioned.major != dlpack.MAJOR_VERSION:
            raise BufferError(f"it gives version {array.versioned.major} of DLPack")
    else:
        array.unversioned = <Unversioned *>PyCapsule_GetPointer(capsule, "dltensor")
        PyCapsule_SetName(capsule, "used_dltensor")
    array.user = pool.DEFAULT_STREAM if stream == pool.DEFAULT_STREAM else pool.NOBODY
    return 0


cdef DeviceArray take(value, port, int card, uintptr_t stream):
    """Complex values take the slow way, on which a lazy conjugate is refused and not misread."""
    cdef DeviceArray array = DeviceArray.__new__(DeviceArray)
    cdef const ExchangeApi *table = exchange_api(value)
    try:
        if table and not cnp.PyTypeNum_ISCOMPLEX((<cnp.dtype>port.dtype).type_num):
            return array if take_directly(array, value, table) else None
        if not hasattr(value, "__dlpack_device__"):
            return None
        device_type, number = value.__dlpack_device__()
        if not is_card(device_type):
            return None
        if number == card:
            take_capsule(array, value, stream)
            return array
    except Exception as error:
        cause = f"the {type(value).__name__} cannot be shared by DLPack: {error}"
        raise ArgumentError(cause, where=port.where) from error
    raise elsewhere(port, number, card)


cdef elsewhere(port, number, card):
    return ArgumentError(
        f"the array is on cuda:{number}, but the model is on cuda:{card}",
        where=port.where,
        remedy="move it to the model's card",
    )


cdef wrong_dtype(port, given):
    return ArgumentError(f"expected dtype {port.dtype}, but got {given}", where=port.where)


cdef int describe(DeviceArray array, const Tensor *tensor, port) except -1:
    cdef DataType wanted = data_type_of(port.dtype)
    cdef DataType given = tensor.dtype
    cdef int axis
    if given.code != wanted.code or given.bits != wanted.bits or given.lanes != wanted.lanes:
        raise wrong_dtype(port, name_of(given))
    if not is_card(tensor.device_type) or not 0 <= tensor.rank <= cnp.NPY_MAXDIMS:
        raise ArgumentError("its DLPack record is not that of an array on a card", where=port.where)
    array.set_shape(port.dtype, tensor.rank, tensor.shape)
    array.data = tensor.data + tensor.byte_offset
    array.device = FIRST_CARD + tensor.device_id
    if array.size and not tensor.data:
        raise ArgumentError("the array has no memory", where=port.where)
    for axis in range(tensor.rank if tensor.strides and array.size else 0):
        if tensor.shape[axis] != 1 and tensor.strides[axis] != array.dims[array.rank + axis]:
            raise ArgumentError(
                "an array on a card must be C-contiguous",
                where=port.where,
                remedy="pass a contiguous copy, such as that of .contiguous()",
            )
    return 0


cpdef DeviceArray borrow(value, port, int card, uintptr_t stream=pool.DEFAULT_STREAM):
    """The value as an array of the port's dtype on this card, or None if it is on no card.

    Work on `stream` may use it once that work follows the array's user.
    """
    cdef DeviceArray array
    if cnp.PyArray_Check(value) or port.dtype is None:
        return None
    if type(value) is DeviceArray:
        array = value
        if array.dtype != port.dtype:
            raise wrong_dtype(port, array.dtype)
    else:
        array = take(value, port, card, stream)
        if array is None:
            return None
        if array.versioned:
            array.read_only = array.versioned.flags & dlpack.READ_ONLY
            describe(array, &array.versioned.tensor, port)
        else:
            describe(array, &array.unversioned.tensor, port)
    if array.device != FIRST_CARD + card:
        raise elsewhere(port, array.device - FIRST_CARD, card)
    return array


cpdef check_target(DeviceArray array, port, tuple shape):
    """Check that a borrowed array can take an output."""
    if array.shape != shape:
        cause = f"the array in out must have shape {shape}, not {array.shape}"
        raise ShapeError(cause, where=port.where)
    if array.read_only:
        raise ArgumentError("the array in out must be writable", where=port.where)
