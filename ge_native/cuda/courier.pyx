# cython: cdivision=True
"""Moves a run's inputs and outputs to and from their fixed places on a card.

Every copy is queued in the model's own CUDA stream, before or after its graph, so the host waits
once a run. Host arrays pass through pinned memory.
"""

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Realloc
from libc.stdint cimport int64_t, uint64_t, uintptr_t
from libc.string cimport memcpy

from ge_native.cuda cimport borrowing, pool
from ge_native.cuda.library cimport enter, leave, raise_for
from ge_native.cuda.arrays cimport DeviceArray, new_array
from ge_native.cuda.runners cimport (
    Copy, Runner, allocate, enqueue_copy, release, runner_of, wait_for,
)
from ge_native.driver cimport rtError_t
from ge_native.loader.executor cimport Buffer, Courier
from ge_native.sim.core cimport last_code, require
from ge_native.sim.state cimport FIRST_CARD, HOST_AND_CARD, MODEL, Model

cdef enum:
    ALIGNMENT = 256
    CHUNK = 262144  # the card takes one part of an input while the host copies the next


cdef inline size_t staged_size(const Buffer *buffer) noexcept nogil:
    return 0 if buffer.on_device else (buffer.size + ALIGNMENT - 1) // ALIGNMENT * ALIGNMENT


@cython.final
cdef class CardCourier(Courier):
    cdef void *model
    cdef int card
    cdef Runner *runner  # during a run
    cdef uintptr_t followed
    cdef char *staging
    cdef size_t staging_size
    cdef Copy *copies

    def __init__(self, uintptr_t model, int card, size_t output_count):
        self.model = <void *>model
        self.card = card
        self.copies = <Copy *>PyMem_Realloc(self.copies, output_count * sizeof(Copy))
        if not self.copies:
            raise MemoryError

    def __dealloc__(self):
        PyMem_Free(self.copies)
        self.drop_staging()

    cdef void drop_staging(self) noexcept nogil:
        if self.staging:
            release(FIRST_CARD + self.card, <uint64_t>self.staging, HOST_AND_CARD)
        self.staging = NULL
        self.staging_size = 0

    cdef int begin(self) except -1:
        cdef Model *model = <Model *>require(self.model, MODEL)
        self.runner = runner_of(model) if model else NULL
        self.followed = pool.NOBODY
        return raise_for(enter(self.runner.device) if self.runner else last_code())

    cdef void end(self) noexcept:
        """After a failure, copies may still be using arrays that are about to go."""
        self.runner.last_copy_count = 0
        if self.runner.busy:
            with nogil:
                wait_for(self.runner.lanes[0])
            self.runner.busy = False
        leave()

    cdef object borrow(self, value, port, tuple shape, Buffer *buffer):
        cdef uintptr_t stream = <uintptr_t>self.runner.lanes[0]
        cdef DeviceArray array = borrowing.borrow(value, port, self.card, stream)
        if array is None:
            return None
        if shape is not None:
            borrowing.check_target(array, port, shape)
        if array.user != self.followed:
            pool.follow(self.runner, array.user)
            self.followed = array.user
        return lend(array, buffer)

    cdef object new_output(self, dtype, int rank, const int64_t *dims, Buffer *buffer):
        return lend(new_array(self.runner, dtype, rank, dims), buffer)

    cdef rtError_t reserve(self, size_t size) noexcept nogil:
        cdef uint64_t start = 0
        if size <= self.staging_size:
            return 0
        if self.staging:
            size += size // 4
        self.drop_staging()
        if allocate(FIRST_CARD + self.card, size, HOST_AND_CARD, &start):
            return last_code()
        self.staging = <char *>start
        self.staging_size = size
        return 0

    cdef rtError_t send_input(self, const Buffer *buffer, char *staged) noexcept nogil:
        cdef size_t done = 0
        cdef size_t size
        self.runner.busy = True
        if buffer.on_device:
            return enqueue_copy(buffer.place, buffer.data, buffer.size, self.runner.lanes[0])
        while done < buffer.size:
            size = min(buffer.size - done, <size_t>CHUNK)
            memcpy(staged + done, buffer.data + done, size)
            if enqueue_copy(buffer.place + done, staged + done, size, self.runner.lanes[0]):
                return last_code()
            done += size
        return 0

    cdef rtError_t send(self, const Buffer *buffers, size_t inputs, size_t count) noexcept nogil:
        cdef const Buffer *buffer
        cdef size_t size = 0
        cdef size_t i
        for i in range(count):
            size += staged_size(buffers + i)
        if self.reserve(size):
            return last_code()
        cdef char *staged = self.staging
        cdef void *target
        for i in range(count):
            buffer = buffers + i
            if i >= inputs:
                target = staged
                if buffer.on_device:
                    target = buffer.data
                self.copies[i - inputs] = Copy(target, buffer.place, buffer.size)
            elif self.send_input(buffer, staged):
                return last_code()
            staged += staged_size(buffer)
        self.runner.last_copies = self.copies
        self.runner.last_copy_count = count - inputs
        return 0

    cdef void receive(self, const Buffer *outputs, size_t count) noexcept nogil:
        cdef size_t i
        for i in range(count):
            if staged_size(outputs + i):
                memcpy(outputs[i].data, self.copies[i].target, outputs[i].size)


cdef inline DeviceArray lend(DeviceArray array, Buffer *buffer):
    buffer.data = array.data
    buffer.size = array.size
    buffer.rank = array.rank
    buffer.shape = array.dims
    buffer.on_device = True
    return array
