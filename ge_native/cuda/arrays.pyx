"""DeviceArray: an array on a card, which other libraries take by DLPack."""

cimport cython
cimport numpy as cnp
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.pycapsule cimport PyCapsule_New
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdlib cimport free, malloc

from ge_native.cuda cimport dlpack, pool
from ge_native.cuda.library cimport enter, leave, raise_for
from ge_native.cuda.runners cimport borrow_runner, enqueue_copy, return_runner, wait_for
from ge_native.driver cimport rtError_t
from ge_native.sim.core cimport last_code
from ge_native.sim.state cimport FIRST_CARD

import numpy as np

from ge.errors import UnsupportedError

cnp.import_array()

cdef extern from "Python.h":
    bint Py_IsInitialized() nogil
    bint is_capsule_named "PyCapsule_IsValid"(PyObject *capsule, const char *name)
    void *pointer_in "PyCapsule_GetPointer"(PyObject *capsule, const char *name)

ctypedef void (*Destructor)(object) noexcept

cdef dict TYPE_CODES = {
    **{f"int{bits}": 0 for bits in (8, 16, 32, 64)},
    **{f"uint{bits}": 1 for bits in (8, 16, 32, 64)},
    **{f"float{bits}": 2 for bits in (16, 32, 64)},
    "bfloat16": 4,
    "complex64": 5,
    "complex128": 5,
    "bool": 6,
    "float8_e4m3fn": 10,
    "float8_e4m3fnuz": 11,
    "float8_e5m2": 12,
    "float8_e5m2fnuz": 13,
    "float8_e8m0fnu": 14,
}
cdef dict KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
cdef dict known_codes = {}  # by dtype, whose name takes microseconds to work out


cdef DataType data_type_of(cnp.dtype dtype) except *:
    """It has no lanes if DLPack lacks the type."""
    if dtype not in known_codes:
        known_codes[dtype] = TYPE_CODES.get((<object>dtype).name, -1)
    cdef int code = known_codes[dtype]
    return DataType(code, 8 * dtype.itemsize, code >= 0)


cdef str name_of(DataType data_type):
    if data_type.code in KINDS:
        name = f"{KINDS[data_type.code]}{data_type.bits}"
    else:
        names = {code: name for name, code in TYPE_CODES.items()}
        name = names.get(data_type.code, f"DLPack type {data_type.code}")
    return name if data_type.lanes == 1 else f"{name} in {data_type.lanes} lanes"


cdef DeviceArray new_array(Runner *runner, cnp.dtype dtype, int rank, const int64_t *dims):
    """For the runner's next work to fill. The card's context must be current."""
    cdef DeviceArray array = DeviceArray.__new__(DeviceArray)
    array.set_shape(dtype, rank, dims)
    array.device = runner.device
    array.data = pool.take(runner, array.size)
    array.pooled = True
    return array


cdef Runner *visit(int device) except NULL:
    raise_for(enter(device))
    cdef Runner *runner = borrow_runner(device)
    if not runner:
        leave()
        raise_for(last_code())
    return runner


cdef void end_visit(Runner *runner) noexcept:
    with nogil:
        if runner.busy:
            wait_for(runner.lanes[0])
        return_runner(runner)
        leave()


cdef DeviceArray empty(int device, cnp.dtype dtype, int rank, const int64_t *dims):
    cdef Runner *runner = visit(device)
    try:
        return new_array(runner, dtype, rank, dims)
    finally:
        end_visit(runner)


def upload(array, int card, DeviceArray target=None):
    """Copy a NumPy or a device array to a new device array, or to one of its dtype and shape."""
    cdef int64_t[cnp.NPY_MAXDIMS] dims
    if target is None:
        for axis, dim in enumerate(array.shape):
            dims[axis] = dim
        target = empty(FIRST_CARD + card, array.dtype, len(array.shape), dims)
    if (target.dtype, target.shape) != (array.dtype, array.shape):
        raise ValueError("the arrays differ in dtype or shape")
    if type(array) is DeviceArray:
        target.copy_now(target.data, (<DeviceArray>array).data, (<DeviceArray>array).user)
    else:
        array = np.require(array, requirements="C")
        target.copy_now(target.data, (<cnp.ndarray>array).data, pool.NOBODY)
    return target


def empty_pool():
    """Free the memory of the device arrays that are gone."""
    pool.empty()


def overlap(DeviceArray first not None, DeviceArray second not None):
    return max(first.data, second.data) < min(first.data + first.size, second.data + second.size)


@cython.final
@cython.no_gc
cdef class DeviceArray:
    """A dense array on a CUDA card. It is complete when a run returns it, and outlives its model.

    `torch.from_dlpack` and its like share its memory.
    """

    def __init__(self):
        raise TypeError("a DeviceArray comes from running a model on inputs that are on a card")

    def __dealloc__(self):
        PyMem_Free(self.dims)
        if self.pooled:
            pool.give_back(self.device, self.data, self.size, self.user)
        if self.versioned and self.versioned.deleter:
            self.versioned.deleter(self.versioned)
        if self.unversioned and self.unversioned.deleter:
            self.unversioned.deleter(self.unversioned)

    cdef int set_shape(self, cnp.dtype dtype, int rank, const int64_t *dims) except -1:
        cdef size_t count = 1
        cdef int axis
        self.dims = <int64_t *>PyMem_Malloc(2 * rank * sizeof(int64_t))
        if not self.dims:
            raise MemoryError
        for axis in reversed(range(rank)):
            self.dims[axis] = dims[axis]
            self.dims[rank + axis] = count
            count *= dims[axis]
        self.dtype = dtype
        self.rank = rank
        self.size = count * dtype.itemsize
        return 0

    @property
    def shape(self):
        return tuple([self.dims[axis] for axis in range(self.rank)])

    def __repr__(self):
        return f"<ge.DeviceArray {self.dtype}{list(self.shape)} on cuda:{self.device - FIRST_CARD}>"

    def __reduce__(self):
        raise UnsupportedError("a DeviceArray cannot be pickled", remedy="pickle its numpy()")

    cdef int copy_now(self, void *target, const void *source, uintptr_t other_user) except -1:
        """Copy as many bytes as this array has, after what its users and another have queued."""
        cdef Runner *runner = visit(self.device)
        cdef rtError_t code
        try:
            pool.follow(runner, self.user)
            pool.follow(runner, other_user)
            with nogil:
                code = enqueue_copy(target, source, self.size, runner.lanes[0])
                code = code or wait_for(runner.lanes[0])
            return raise_for(code)
        finally:
            end_visit(runner)

    def numpy(self):
        """A copy on the host."""
        cdef cnp.ndarray result = np.empty(self.shape, self.dtype)
        self.copy_now(result.data, self.data, pool.NOBODY)
        return result

    def __array__(self, dtype=None, copy=None):
        if copy is False:
            raise ValueError("an array on a card cannot be read on the host without a copy")
        return np.asarray(self.numpy(), dtype)

    def __dlpack_device__(self):
        return dlpack.CUDA, self.device - FIRST_CARD

    def __dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None):
        """`stream` has nothing to wait for, but the memory's next owner has to wait for it."""
        cdef DeviceArray shared = self
        if dl_device is not None and tuple(dl_device) != self.__dlpack_device__():
            if tuple(dl_device) != (dlpack.CPU, 0) or copy is False:
                raise BufferError(f"{self!r} cannot be shared with the device {tuple(dl_device)}")
            return self.numpy().__dlpack__(max_version=max_version)
        if not data_type_of(self.dtype).lanes:
            raise BufferError(f"DLPack has no type for {self.dtype}")
        if copy:
            shared = empty(self.device, self.dtype, self.rank, self.dims)
            self.copy_now(shared.data, self.data, pool.NOBODY)
        if stream and stream != pool.DEFAULT_STREAM:  # which may be gone by then
            shared.user = pool.ANY_STREAM
        elif shared.user == pool.NOBODY:
            shared.user = pool.DEFAULT_STREAM
        versioned = max_version is not None and max_version[0] >= dlpack.MAJOR_VERSION
        return shared.capsule(versioned, dlpack.IS_COPIED if copy else 0)

    cdef object capsule(self, bint versioned, int flags):
        cdef dlpack.Tensor tensor = dlpack.Tensor(
            self.data, dlpack.CUDA, self.device - FIRST_CARD, self.rank, data_type_of(self.dtype),
            self.dims, self.dims + self.rank, 0
        )
        cdef void *record = malloc(sizeof(Versioned))
        if not record:
            raise MemoryError
        Py_INCREF(self)
        if versioned:
            (<Versioned *>record)[0] = Versioned(
                dlpack.MAJOR_VERSION, 1, <void *>self, delete_versioned, flags, tensor
            )
            return PyCapsule_New(record, "dltensor_versioned", <Destructor>drop_unused)
        (<Unversioned *>record)[0] = Unversioned(tensor, <void *>self, delete_unversioned)
        return PyCapsule_New(record, "dltensor", <Destructor>drop_unused)


cdef void let_go(void *record, void *owner) noexcept nogil:
    """A consumer may call this on any thread, and after Python has ended."""
    free(record)
    if Py_IsInitialized():
        with gil:
            Py_DECREF(<object>owner)


cdef void delete_versioned(Versioned *record) noexcept nogil:
    let_go(record, record.owner)


cdef void delete_unversioned(Unversioned *record) noexcept nogil:
    let_go(record, record.owner)


cdef void drop_unused(PyObject *capsule) noexcept:
    """A consumer renames the capsule when it takes over the record."""
    if is_capsule_named(capsule, "dltensor_versioned"):
        delete_versioned(<Versioned *>pointer_in(capsule, "dltensor_versioned"))
    elif is_capsule_named(capsule, "dltensor"):
        delete_unversioned(<Unversioned *>pointer_in(capsule, "dltensor"))
