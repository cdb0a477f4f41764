"""The ways from a running model back into Python: reference kernels, dumps and signals.

Native code holds a number for each callback and never a pointer, so a stale one is an error.
"""

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.exc cimport PyErr_CheckSignals
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.stdint cimport int32_t, uint32_t, uint64_t, uintptr_t
from libc.stdio cimport snprintf
from libc.string cimport memcpy
from posix.unistd cimport getpid

from ge_native.kernel_abi cimport GE_KERNEL_ENQUEUES, geKernelDef, geLaunchContext

import itertools
import weakref

cdef extern from "stdbool.h":
    ctypedef bint c_bool "bool"

cdef extern from "<sys/syscall.h>" nogil:
    enum:
        SYS_gettid

    long syscall(long number, ...)

cdef object interruption = None
cdef object callbacks = weakref.WeakValueDictionary()
cdef object tokens = itertools.count(1)


def token_for(callback):
    """A number that stands for `callback` for as long as something else keeps it alive.

    The callback must not raise. Most return whether they succeeded.
    """
    token = next(tokens)
    callbacks[token] = callback
    return token


def memory_at(uintptr_t pointer, Py_ssize_t size, bint writable):
    return PyMemoryView_FromMemory(<char *>pointer, size, PyBUF_WRITE if writable else PyBUF_READ)


cdef bint succeeds(uint64_t token, tuple arguments) noexcept:
    callback = callbacks.get(token)
    return callback is not None and callback(*arguments)


cdef uint64_t token_of(const geLaunchContext *context) noexcept nogil:
    """The args of a Python kernel end with its token."""
    cdef uint64_t token = 0
    if context.args_size >= sizeof(token):
        memcpy(&token, <char *>context.args + context.args_size - sizeof(token), sizeof(token))
    return token


cdef int32_t run_python(const geLaunchContext *context) noexcept nogil:
    with gil:
        if succeeds(token_of(context), (context.address_offset,)):
            return 0
    snprintf(context.error, context.error_size, "a Python kernel failed")
    return 1


cdef int ask_to_enqueue(const geLaunchContext *context) except -1:
    """This callback returns the cause of its failure, or None."""
    cause = callbacks[token_of(context)](
        <uintptr_t>context.stream, <uintptr_t>context.fault, context.fault_tag, context.fault.value
    )
    if cause is None:
        return 0
    cdef bytes text = cause.encode(errors="backslashreplace")
    snprintf(context.error, context.error_size, "%s", <const char *>text)
    return 1


cdef int32_t enqueue_python(const geLaunchContext *context) noexcept nogil:
    with gil:
        try:
            return ask_to_enqueue(context)
        except BaseException:
            return 1


cdef int32_t run_dump(void *token, uint32_t stream, uint32_t task, c_bool after) noexcept nogil:
    with gil:
        return not succeeds(<uintptr_t>token, (stream, task, after))


cdef bint signal_handler_raises() noexcept:
    global interruption
    try:
        PyErr_CheckSignals()
    except BaseException as error:
        interruption = error
        return True
    return False


cdef c_bool is_interrupted(void *_data) noexcept nogil:
    """Only the main thread runs signal handlers, so no other takes the GIL here."""
    if syscall(SYS_gettid) != getpid():
        return False
    with gil:
        return signal_handler_raises()


def take_interruption():
    """What a signal handler has raised during this thread's run, such as KeyboardInterrupt."""
    global interruption
    if syscall(SYS_gettid) != getpid():
        return None
    taken, interruption = interruption, None
    return taken


cdef geKernelDef python_kernel = geKernelDef(
    sizeof(geKernelDef), 0, b"python", run_python, NULL, NULL
)
cdef geKernelDef planned_kernel = geKernelDef(
    sizeof(geKernelDef), GE_KERNEL_ENQUEUES, b"planned", enqueue_python, NULL, NULL
)

PYTHON_KERNEL = <uintptr_t>&python_kernel
PLANNED_KERNEL = <uintptr_t>&planned_kernel
DUMP_HANDLER = <uintptr_t><void *>run_dump
INTERRUPT_HANDLER = <uintptr_t><void *>is_interrupted
