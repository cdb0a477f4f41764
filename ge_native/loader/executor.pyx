"""One run of a loaded model, from a dict of arrays to a dict of arrays, with no Python frame."""

cimport numpy as cnp
from cpython.dict cimport PyDict_GetItemWithError
from cpython.mem cimport PyMem_Free
from cpython.object cimport PyObject
from cpython.pythread cimport (
    NOWAIT_LOCK,
    WAIT_LOCK,
    PyThread_acquire_lock,
    PyThread_allocate_lock,
    PyThread_free_lock,
    PyThread_get_thread_ident,
    PyThread_release_lock,
    PyThread_type_lock,
)
from cpython.ref cimport Py_INCREF
from libc.stdint cimport int64_t, uintptr_t

from ge_native.driver cimport (
    GE_HOST_READ_ONLY,
    GE_HOST_WRITABLE,
    RT_MEMCPY_DEVICE_TO_HOST,
    RT_MEMCPY_HOST_TO_DEVICE,
    geDriverTable,
    rtContext_t,
    rtError_t,
    rtModel_t,
    rtStream_t,
)
from ge_native.loader.binder cimport Binder
from ge_native.loader.layout cimport Boundary, Layout, Operand
from ge_native.loader.recycler cimport LEAST_RECYCLED, Recycler
from ge_native.loader.vector cimport Vector, push

from ge.errors import ArgumentError, GeError, Status
from ge.model.shapes import Reg

cnp.import_array()

cdef extern from "numpy/arrayobject.h":
    object PyArray_Empty(int rank, const cnp.npy_intp *dims, cnp.dtype stolen, int fortran)

cdef extern from "<pthread.h>":
    int pthread_atfork(void *prepare, void *parent, void (*child)() noexcept nogil)

cdef struct Dim:  # of a model input
    int64_t size  # of a fixed dim; of a computed one, what the caller gave
    Py_ssize_t symbol  # -1 for a fixed or a computed dim
    bint defines  # it is the symbol's first use
    bint computed  # by the shape program, from the symbols

cdef unsigned long forks = 0  # that lie between this process and the one that loaded the module


cdef void count_fork() noexcept nogil:
    global forks
    forks += 1


pthread_atfork(NULL, NULL, count_fork)


cdef class Courier:
    """Moves a run's arrays for a device that has arrays of its own. See executor.pxd."""

    cdef int begin(self) except -1:
        raise NotImplementedError

    cdef void end(self) noexcept:
        pass

    cdef object borrow(self, value, port, tuple shape, Buffer *buffer):
        raise NotImplementedError

    cdef object new_output(self, dtype, int rank, const int64_t *dims, Buffer *buffer):
        raise NotImplementedError

    cdef rtError_t send(self, const Buffer *buffers, size_t inputs, size_t count) noexcept nogil:
        return 0

    cdef void receive(self, const Buffer *outputs, size_t count) noexcept nogil:
        pass


cdef class Executor:
    """The native base of DavinciModel. Messages and conversions come from its `ports`."""

    cdef PyThread_type_lock lock
    cdef long holder
    cdef unsigned long forks  # when the lock was last taken
    cdef Binder binder
    cdef Layout layout
    cdef object driver
    cdef const geDriverTable *table
    cdef rtContext_t context
    cdef rtModel_t model
    cdef rtStream_t stream
    cdef bint zero_copy
    cdef Courier courier  # or None
    cdef bint on_device  # an input of this run is
    cdef bint computes_dims
    cdef object ports
    cdef tuple names
    cdef tuple dtypes
    cdef size_t input_count
    cdef Py_ssize_t distinct_inputs
    cdef readonly Recycler _recycler
    cdef Vector ranks
    cdef Vector dims
    cdef Vector buffers
    cdef public bint _in_flight
    cdef public bint _is_segment  # if all kept their outputs, that would be far more than is alive
    cdef public int64_t _kept_on_card_from  # unless it is 0, an output's size decides its place

    def __cinit__(self):
        self.lock = PyThread_allocate_lock()
        if not self.lock:
            raise MemoryError

    def __dealloc__(self):
        if self.lock:
            PyThread_free_lock(self.lock)
        PyMem_Free(self.ranks.items)
        PyMem_Free(self.dims.items)
        PyMem_Free(self.buffers.items)

    def _attach(
        self, Binder binder not None, ports, uintptr_t model, uintptr_t stream, Courier courier=None
    ):
        """Start to accept runs. `stream` must be one on which rtModelExecute blocks."""
        self.layout = binder.layout
        self.driver = binder.driver
        self.table = binder.table
        self.zero_copy = self.driver.zero_copy
        self.context = <rtContext_t><uintptr_t>self.driver.context
        self.model = <rtModel_t>model
        self.stream = <rtStream_t>stream
        self.ports = ports
        self.courier = courier
        self._recycler = Recycler(len(ports.outputs))
        self.names = tuple([port.name for port in ports.inputs + ports.outputs])
        self.dtypes = tuple([port.dtype for port in ports.inputs + ports.outputs])
        self.input_count = len(ports.inputs)
        self.distinct_inputs = len(set(self.names[:self.input_count]))
        self.ranks.count = self.dims.count = self.buffers.count = 0
        for _ in self.names:
            push(&self.buffers, sizeof(Buffer))
        self.computes_dims = False
        seen = set()
        for port in ports.inputs:
            (<int *>push(&self.ranks, sizeof(int)))[0] = len(port.symbols)
            for dim, symbol in zip(port.desc.shape, port.symbols):
                fixed = not isinstance(dim, Reg)
                computed = symbol < 0 and not fixed
                (<Dim *>push(&self.dims, sizeof(Dim)))[0] = Dim(
                    dim if fixed else 0, symbol, symbol not in seen, computed
                )
                self.computes_dims |= computed
                seen.add(symbol)
        self.binder = binder

    def _detach(self):
        self.binder = self.layout = self.courier = None
        if self._recycler is not None:
            self._recycler.clear()

    def _acquire(self):
        """Keep out every other run, until `_let_go`."""
        self.acquire()

    def _let_go(self):
        self.let_go()

    cdef inline int acquire(self) except -1:
        cdef long me = PyThread_get_thread_ident()
        if not PyThread_acquire_lock(self.lock, NOWAIT_LOCK):
            if self.holder == me:
                raise ArgumentError("a DavinciModel cannot be used from within its own run")
            if self.forks == forks:
                with nogil:
                    PyThread_acquire_lock(self.lock, WAIT_LOCK)
            else:  # its holder stayed behind in the parent process
                self.reclaim_buffers()
        self.holder = me
        self.forks = forks
        return 0

    cdef inline void let_go(self) noexcept:
        self.holder = 0
        PyThread_release_lock(self.lock)

    def _set_shapes(self, shapes):
        """Bind the model to these input shapes, for device buffers.

        A card's graphs hold addresses, so there the buffers are copied and never used in place.
        """
        cdef int64_t[cnp.NPY_MAXDIMS] dims
        cdef size_t i, first = 0
        for i in range(self.input_count):
            for axis, dim in enumerate(shapes[i][:cnp.NPY_MAXDIMS]):
                dims[axis] = dim
            if not self.match(i, first, len(shapes[i]), dims):
                raise self.ports.shape_error(shapes[:i + 1])
            first += len(shapes[i])
        self.refresh(self.courier is None)

    def run(self, inputs, out=None):
        """Run the model on arrays by name, and return its outputs by name.

        `out` may provide the arrays for some or all outputs.
        """
        self.acquire()
        try:
            if self.binder is None:
                raise ArgumentError(
                    "the model is not loaded, or has been released",
                    status=Status.ACL_ERROR_GE_EXEC_MODEL_ID_INVALID,
                )
            if self._in_flight:
                self._drain()
            arrays = []  # keeps alive what the device is about to use
            if self.courier is None:
                return self.run_arrays(inputs, out, arrays)
            self.courier.begin()
            try:
                return self.run_arrays(inputs, out, arrays)
            finally:
                self.courier.end()
        except BaseException as error:
            if self._recycler is not None:
                self._recycler.clear()  # it may hold the memory that the run has lacked
            if not isinstance(error, MemoryError):
                raise
            raise GeError(
                f"out of memory: {error or 'the host has too little'}",
                status=Status.ACL_ERROR_GE_MEMORY_ALLOCATION,
                remedy="pass smaller inputs",
            ) from None
        finally:
            self.let_go()

    cdef dict run_arrays(self, inputs, out, list arrays):
        self.take_inputs(inputs if type(inputs) is dict else self.ports.as_dict(inputs), arrays)
        self.refresh(self.zero_copy)
        cdef dict given = None if out is None else self.ports.as_out_dict(out)
        cdef dict results = {}
        cdef size_t i
        for i in range(self.input_count, self.buffers.count):
            name = self.names[i]
            if given is not None and name in given:
                array = given.pop(name)
                self.take_output(i, array, arrays)
            else:
                array = self.new_output(i, arrays)
            results.setdefault(name, array)
        self._recycler.settle()
        if self.courier is not None:
            self.execute_by_courier()
            return results
        try:
            self.lend_buffers()
            self.binder.patch_slots()
            self.execute_now()
            self.collect_outputs()
        finally:
            self.reclaim_buffers()
        return results

    cdef int take_inputs(self, dict inputs, list arrays) except -1:
        cdef size_t i, first = 0
        cdef PyObject *found
        cdef const Buffer *buffer
        self.on_device = False
        if len(inputs) != self.distinct_inputs:
            raise self.ports.names_error(inputs)
        for i in range(self.input_count):
            found = PyDict_GetItemWithError(inputs, self.names[i])
            if not found:
                raise self.ports.names_error(inputs)
            value = <object>found
            if is_ready(value, self.dtypes[i]):
                self.keep(i, value, arrays)
            elif self.borrow(i, value, self.ports.inputs[i], None, arrays):
                self.on_device = True
            else:
                self.keep(i, self.ports.inputs[i].convert(value), arrays)
            buffer = <Buffer *>self.buffers.items + i
            if not self.match(i, first, buffer.rank, buffer.shape):
                raise self.ports.shape_error([taken.shape for taken in arrays])
            first += buffer.rank
        return 0

    cdef int take_output(self, size_t index, value, list arrays) except -1:
        cdef size_t number = index - self.input_count
        cdef tuple shape = self.layout.shape(self.layout.boundary(index).operand)
        if not self.borrow(index, value, self.ports.outputs[number], shape, arrays):
            self.keep(index, self.ports.check_out(number, value, shape), arrays)
        return self.check_disjoint(index)

    cdef int borrow(self, size_t index, value, port, tuple shape, list arrays) except -1:
        """Use a value where it is, if that is on the device. Returns whether it is."""
        if self.courier is None:
            return False
        array = self.courier.borrow(value, port, shape, <Buffer *>self.buffers.items + index)
        if array is not None:
            arrays.append(array)
        return array is not None

    cdef bint match(self, size_t input, size_t first, int rank, const int64_t *shape) noexcept:
        """Whether a shape suits an input. It sets the symbols that the input defines."""
        cdef int64_t *symbols = <int64_t *>self.layout.sizes.symbols.items
        cdef Dim *dim
        cdef int axis
        if rank != (<int *>self.ranks.items)[input]:
            return False
        for axis in range(rank):
            dim = <Dim *>self.dims.items + first + axis
            if dim.computed:
                dim.size = shape[axis]
            elif dim.symbol < 0:
                if shape[axis] != dim.size:
                    return False
            elif shape[axis] != symbols[dim.symbol]:
                if not dim.defines:
                    return False
                symbols[dim.symbol] = shape[axis]
                self.layout.stale = True
        return True

    cdef inline int refresh(self, bint zero_copy) except -1:
        if self.layout.stale or zero_copy != self.binder.zero_copy:
            if self._in_flight:
                self._drain()
            self.binder.bind(zero_copy)
        return self.check_computed_dims() if self.computes_dims else 0

    cdef int check_computed_dims(self) except -1:
        cdef const Dim *dim = <Dim *>self.dims.items
        cdef const Operand *operand
        cdef const int64_t *wanted
        cdef size_t i
        cdef int axis
        for i in range(self.input_count):
            operand = self.layout.operand(self.layout.boundary(i).operand)
            wanted = self.layout.sizes.word(operand.offset + 1)
            for axis in range((<int *>self.ranks.items)[i]):
                if dim.computed and dim.size != wanted[axis]:
                    raise self.ports.computed_dim_error(i, axis, dim.size, wanted[axis])
                dim += 1
        return 0

    cdef inline int keep(self, size_t index, array, list arrays) except -1:
        cdef Buffer *buffer = <Buffer *>self.buffers.items + index
        arrays.append(array)
        buffer.data = cnp.PyArray_BYTES(<cnp.ndarray>array)
        buffer.size = cnp.PyArray_NBYTES(<cnp.ndarray>array)
        buffer.rank = cnp.PyArray_NDIM(<cnp.ndarray>array)
        buffer.shape = <const int64_t *>cnp.PyArray_DIMS(<cnp.ndarray>array)
        buffer.on_device = False
        return 0

    cdef object new_output(self, size_t index, list arrays):
        cdef const Operand *operand = self.layout.operand(self.layout.boundary(index).operand)
        cdef const int64_t *dims = self.layout.sizes.word(operand.offset + 1)
        dtype = self.dtypes[index]
        if dtype is None:
            raise self.ports.outputs[index - self.input_count].no_dtype_error()
        cdef bint on_device = self.on_device
        if self._kept_on_card_from and self.courier is not None:
            on_device = self.layout.boundary(index).size >= self._kept_on_card_from
        if on_device:
            array = self.courier.new_output(
                dtype, operand.rank, dims, <Buffer *>self.buffers.items + index
            )
            arrays.append(array)
            return array
        if self.layout.boundary(index).size >= LEAST_RECYCLED and not self._is_segment:
            array = self._recycler.new_array(dtype, operand.rank, <const cnp.npy_intp *>dims)
        else:
            Py_INCREF(dtype)
            array = PyArray_Empty(operand.rank, <const cnp.npy_intp *>dims, <cnp.dtype>dtype, 0)
        self.keep(index, array, arrays)
        return array

    cdef int check_disjoint(self, size_t index) except -1:
        cdef const Buffer *buffers = <Buffer *>self.buffers.items
        cdef const Buffer *mine = buffers + index
        cdef size_t i
        for i in range(index):
            if max(mine.data, buffers[i].data) < min(
                mine.data + mine.size, buffers[i].data + buffers[i].size
            ):
                raise self.ports.overlap_error(index, i)
        return 0

    cdef int lend_buffers(self) except -1:
        cdef Buffer *buffer
        cdef Boundary *boundary
        cdef void *address
        cdef rtError_t code
        cdef size_t i
        for i in range(self.buffers.count):
            buffer = <Buffer *>self.buffers.items + i
            boundary = self.layout.boundary(i)
            if not boundary.size:
                continue
            if not boundary.copied:
                code = self.table.ext.geHostRegister(
                    buffer.data,
                    buffer.size,
                    GE_HOST_WRITABLE if boundary.is_output else GE_HOST_READ_ONLY,
                    &address,
                    &buffer.host_range,
                )
                if code:
                    buffer.host_range = 0
                    raise self.driver.error(code, "geHostRegister")
                boundary.buffer = <uintptr_t>address
            elif not boundary.is_output:
                self.driver.memcpy(
                    self.layout.address(boundary.operand),
                    boundary.size,
                    <uintptr_t>buffer.data,
                    buffer.size,
                    RT_MEMCPY_HOST_TO_DEVICE,
                )
        return 0

    cdef int execute_now(self) except -1:
        cdef rtError_t code
        cdef rtContext_t displaced = NULL
        if not self.zero_copy:  # a vendor's runtime needs a current context for every call
            self.table.rtCtxGetCurrent(&displaced)
            self.table.rtCtxSetCurrent(self.context)
        with nogil:
            code = self.table.rtModelExecute(self.model, self.stream, 0)
        error = self.driver.error(code, "rtModelExecute") if code else None
        if displaced:
            self.table.rtCtxSetCurrent(displaced)
        if code:
            raise self._explain(error)
        return 0

    cdef int execute_by_courier(self) except -1:
        cdef Buffer *buffers = <Buffer *>self.buffers.items
        cdef size_t inputs = self.input_count
        cdef const Operand *operand
        cdef rtError_t code
        cdef size_t i
        for i in range(self.buffers.count):
            operand = self.layout.operand(self.layout.boundary(i).operand)
            buffers[i].place = <char *>self.layout.address_of(operand)
        with nogil:
            code = self.courier.send(buffers, inputs, self.buffers.count)
            code = code or self.table.rtModelExecute(self.model, self.stream, 0)
            if not code:
                self.courier.receive(buffers + inputs, self.buffers.count - inputs)
        if code:
            raise self._explain(self.driver.error(code, "rtModelExecute"))
        return 0

    cdef int collect_outputs(self) except -1:
        cdef const Buffer *buffer
        cdef const Boundary *boundary
        cdef size_t i
        for i in range(self.input_count, self.buffers.count):
            buffer = <Buffer *>self.buffers.items + i
            boundary = self.layout.boundary(i)
            if boundary.copied and boundary.size:
                self.driver.memcpy(
                    <uintptr_t>buffer.data,
                    buffer.size,
                    self.layout.address(boundary.operand),
                    boundary.size,
                    RT_MEMCPY_DEVICE_TO_HOST,
                )
        return 0

    cdef void reclaim_buffers(self) noexcept:
        cdef Buffer *buffer
        cdef size_t i
        for i in range(self.buffers.count):
            buffer = <Buffer *>self.buffers.items + i
            if buffer.host_range:
                self.table.ext.geHostUnregister(buffer.host_range)
                buffer.host_range = 0


cdef inline bint is_ready(value, dtype) noexcept:
    """Whether kernels can read this value where it is.

    Types are compared by number, since an unpickled array has a dtype object of its own. The last
    test covers the byte order too.
    """
    return (
        cnp.PyArray_CheckExact(value)
        and dtype is not None
        and cnp.PyArray_TYPE(<cnp.ndarray>value) == (<cnp.dtype>dtype).type_num
        and cnp.PyArray_ISCARRAY_RO(<cnp.ndarray>value)
    )
