# cython: cdivision=True
"""Registered images, stubs and AI CPU kernels."""

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport calloc, free
from libc.string cimport memcpy, strcmp, strdup

from ge_native.driver cimport rtError_t
from ge_native.kernel_abi cimport GE_DEV_BINARY_MAGIC_HOST, GE_KERNEL_ENQUEUES, geKernelDef
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport (
    create, destroy, fail, last_code, lock, missing, out_of_memory, require, sim, unlock,
)
from ge_native.sim.memory cimport READ, check_host_range
from ge_native.sim.port cimport tdelete, tfind, tsearch
from ge_native.sim.state cimport Image, Stub

cdef extern from "<stdio.h>" nogil:
    int asprintf(char **text, const char *format, ...)

cdef extern from "ge/extensions.h":
    const char *GE_SUPER_KERNEL_NAME
    const uint32_t RT_DEV_BINARY_MAGIC_PLAIN
    const uint32_t RT_DEV_BINARY_MAGIC_PLAIN_AIVEC
    const uint32_t RT_DEV_BINARY_MAGIC_ELF
    const uint32_t RT_DEV_BINARY_MAGIC_ELF_AICPU
    const uint32_t RT_DEV_BINARY_MAGIC_ELF_AIVEC
    const uint32_t RT_DEV_BINARY_MAGIC_ELF_AICUBE

    ctypedef struct rtDevBinary_t:
        uint32_t magic
        const void *data
        uint64_t length

cdef void *stubs_by_key = NULL
cdef void *stubs_by_name = NULL
cdef void *cpu_functions = NULL


cdef int order_keys(const void *a, const void *b) noexcept nogil:
    cdef uint64_t left = <uint64_t>(<const Stub *>a).key
    cdef uint64_t right = <uint64_t>(<const Stub *>b).key
    return (left > right) - (left < right)


cdef int order_names(const void *a, const void *b) noexcept nogil:
    return strcmp((<const Stub *>a).name, (<const Stub *>b).name)


cdef int order_functions(const void *a, const void *b) noexcept nogil:
    return strcmp((<const Function *>a).base.name, (<const Function *>b).base.name)


cdef Stub *find_stub(const void *key, const char *name) noexcept nogil:
    """By name if one is given, else by key."""
    cdef Stub wanted = Stub(key, <char *>name, NULL, NULL)
    cdef Stub **node
    if name:
        node = <Stub **>tfind(&wanted, &stubs_by_name, order_names)
    else:
        node = <Stub **>tfind(&wanted, &stubs_by_key, order_keys)
    return node[0] if node else NULL


cdef void free_stub(Stub *stub) noexcept nogil:
    tdelete(stub, &stubs_by_key, order_keys)
    if stub.name:
        tdelete(stub, &stubs_by_name, order_names)
    free(stub.name)
    free(stub)


cdef Stub *add_stub(const void *key, const char *name, Function *function) noexcept nogil:
    cdef Stub *stub = <Stub *>calloc(1, sizeof(Stub))
    if stub:
        stub[0] = Stub(key, strdup(name), function, NULL)
        if stub.name and tsearch(stub, &stubs_by_key, order_keys):
            if tsearch(stub, &stubs_by_name, order_names):
                return stub
        free_stub(stub)
    out_of_memory()
    return NULL


cdef Function *new_function(const char *name) noexcept nogil:
    cdef Function *function = <Function *>create(state.FUNCTION, 0, 0)
    if function:
        function.base.name = strdup(name)
        if not function.base.name:
            destroy(&function.base)
            out_of_memory()
            return NULL
    return function


cdef Function *add_to_image(Image *image, const char *name) noexcept nogil:
    cdef Function *function = new_function(name)
    if function:
        function.foreign = image.foreign
        function.next = image.functions
        image.functions = function
    return function


cdef void destroy_image(Image *image) noexcept nogil:
    """Tasks that still refer to one of its functions will fail rather than call it."""
    cdef Function *function
    cdef Stub *stub
    while image.stubs:
        stub = image.stubs
        image.stubs = stub.next
        free_stub(stub)
        sim.functions -= 1
    while image.functions:
        function = image.functions
        image.functions = function.next
        function.run = function.enqueue = NULL
        destroy(&function.base)
    destroy(&image.base)


cdef rtError_t check_definition(const geKernelDef *kernel) noexcept nogil:
    if kernel.size < sizeof(geKernelDef):
        return fail(codes.PARAM_INVALID, "a geKernelDef's size field cannot be %u", kernel.size)
    if not kernel.name or not kernel.run:
        return missing("a kernel's name or its run function")
    return 0


cdef void define(Function *function, const geKernelDef *kernel) noexcept nogil:
    function.user_data = kernel.user_data
    if kernel.flags & GE_KERNEL_ENQUEUES:
        function.enqueue = kernel.run
    else:
        function.run = kernel.run


cdef bint is_defined_as(const Function *function, const geKernelDef *kernel) noexcept nogil:
    return (
        (function.run == kernel.run or function.enqueue == kernel.run)
        and function.user_data == kernel.user_data
    )


cdef rtError_t read_definitions(Image *image, const char *data, uint64_t length) noexcept nogil:
    cdef geKernelDef kernel
    cdef Function *function
    cdef uint64_t offset = 0
    while offset < length:
        if length - offset < sizeof(kernel):
            return fail(codes.PARAM_INVALID, "%lu bytes are not an array of geKernelDef", length)
        memcpy(&kernel, data + offset, sizeof(kernel))
        function = NULL if check_definition(&kernel) else add_to_image(image, kernel.name)
        if not function:
            return last_code()
        define(function, &kernel)
        offset += kernel.size
    return 0


cdef Function *function_of_stub(const void *key) noexcept nogil:
    cdef Stub *stub = find_stub(key, NULL)
    if not stub:
        fail(codes.KERNEL_LOOKUP, "no function is registered under the stub %p", key)
    return stub.function if stub else NULL


cdef Function *function_in_image(const void *handle, const char *symbol) noexcept nogil:
    """An image for a real chip is not parsed, so it is taken to have whatever is asked for."""
    cdef Image *image = <Image *>require(handle, state.IMAGE)
    if not image:
        return NULL
    if not symbol:
        missing("the symbol")
        return NULL
    cdef Function *function = image.functions
    while function and strcmp(function.base.name, symbol):
        function = function.next
    if not function and image.foreign:
        return add_to_image(image, symbol)
    if not function:
        fail(codes.KERNEL_LOOKUP, 'the image has no kernel "%s"', symbol)
    return function


cdef Function *cpu_function(const char *library, const char *name, bint expect) noexcept nogil:
    """An AI CPU kernel. With `expect`, it need not be registered yet.

    Its record outlives a registration, so a captured task follows whatever has the name now.
    """
    cdef Function wanted
    if not name:
        missing("the kernel's name")
        return NULL
    if asprintf(&wanted.base.name, "%s:%s", library if library else <const char *>"", name) < 0:
        out_of_memory()
        return NULL
    cdef Function **node = <Function **>tfind(&wanted, &cpu_functions, order_functions)
    cdef Function *function = node[0] if node else NULL
    if expect and not function:
        function = new_function(wanted.base.name)
        if function and not tsearch(function, &cpu_functions, order_functions):
            destroy(&function.base)
            out_of_memory()
            function = NULL
    elif not expect and not (function and function.registrations):
        fail(codes.KERNEL_LOOKUP, 'the AI CPU kernel "%s" is not registered', wanted.base.name)
        function = NULL
    free(wanted.base.name)
    return function


cdef api rtError_t rtDevBinaryRegister(
    const rtDevBinary_t *binary, uint64_t *result
) noexcept nogil:
    cdef Image *image
    if not binary or not result:
        return missing("the binary or the result")
    cdef uint32_t magic = binary.magic
    cdef bint foreign = (
        RT_DEV_BINARY_MAGIC_PLAIN <= magic <= RT_DEV_BINARY_MAGIC_PLAIN_AIVEC
        or magic == RT_DEV_BINARY_MAGIC_ELF or magic == RT_DEV_BINARY_MAGIC_ELF_AICPU
        or magic == RT_DEV_BINARY_MAGIC_ELF_AIVEC or magic == RT_DEV_BINARY_MAGIC_ELF_AICUBE
    )
    if not foreign and magic != GE_DEV_BINARY_MAGIC_HOST:
        return fail(codes.PARAM_INVALID, "0x%x is not the magic number of an image", magic)
    if binary.length == 0:
        return fail(codes.PARAM_INVALID, "the image is empty")
    lock()
    try:
        if check_host_range("the image", binary.data, binary.length, READ):
            return last_code()
        image = <Image *>create(state.IMAGE, 0, 0)
        if not image:
            return last_code()
        image.foreign = foreign
        if not foreign and read_definitions(image, <const char *>binary.data, binary.length):
            destroy_image(image)
            return last_code()
        result[0] = image.base.handle
        return 0
    finally:
        unlock()


cdef api rtError_t rtRegisterAllKernel(
    const rtDevBinary_t *binary, uint64_t *result
) noexcept nogil:
    return rtDevBinaryRegister(binary, result)


cdef api rtError_t rtDevBinaryUnRegister(void *handle) noexcept nogil:
    lock()
    cdef Image *image = <Image *>require(handle, state.IMAGE)
    if image:
        destroy_image(image)
    unlock()
    return 0 if image else last_code()


cdef api rtError_t rtMetadataRegister(void *image, const char *metadata) noexcept nogil:
    """The text is for a chip's scheduler. No call reads it back."""
    if not require(image, state.IMAGE):
        return last_code()
    return 0 if metadata else missing("the metadata")


cdef api rtError_t rtFunctionRegister(
    void *handle, const void *key, const char *name, const char *symbol, uint32_t _mode
) noexcept nogil:
    cdef Function *function
    cdef Image *image
    cdef Stub *stub
    if not key or not name:
        return missing("the stub or its name")
    lock()
    try:
        function = function_in_image(handle, symbol)
        if not function:
            return last_code()
        if find_stub(key, NULL) or find_stub(NULL, name):
            return fail(codes.KERNEL_DUPLICATE, 'the stub %p or the name "%s" is taken', key, name)
        stub = add_stub(key, name, function)
        if not stub:
            return last_code()
        image = <Image *>require(handle, state.IMAGE)
        stub.next = image.stubs
        image.stubs = stub
        sim.functions += 1
        return 0
    finally:
        unlock()


cdef api rtError_t rtGetFunctionByName(const char *name, const void **key) noexcept nogil:
    if not name or not key:
        return missing("the name or the result")
    lock()
    cdef Stub *stub = find_stub(NULL, name)
    if stub:
        key[0] = stub.key
    unlock()
    return 0 if stub else fail(codes.KERNEL_LOOKUP, 'no function is registered as "%s"', name)


cdef api rtError_t rtQueryFunctionRegistered(const char *name) noexcept nogil:
    cdef const void *key
    return rtGetFunctionByName(name, &key)


cdef api rtError_t rtGetAddrByFun(const void *key, uint64_t *address) noexcept nogil:
    """A function's handle serves as its address: it is a multiple of 4, and can be checked."""
    if not address:
        return missing("the result")
    lock()
    cdef Function *function = function_of_stub(key)
    if function:
        address[0] = function.base.handle
    unlock()
    return 0 if function else last_code()


cdef api rtError_t geCpuKernelRegister(
    const char *library, const geKernelDef *kernel
) noexcept nogil:
    cdef Function *function
    if not kernel:
        return missing("the kernel")
    lock()
    try:
        function = NULL if check_definition(kernel) else cpu_function(library, kernel.name, True)
        if not function:
            return last_code()
        if not function.registrations:
            function.on_aicpu = True
            define(function, kernel)
            sim.cpu_kernels += 1
        elif not is_defined_as(function, kernel):
            return fail(
                codes.KERNEL_DUPLICATE, 'another kernel is registered as "%s"', function.base.name
            )
        function.registrations += 1
        return 0
    finally:
        unlock()


cdef api rtError_t geCpuKernelUnregister(const char *library, const char *name) noexcept nogil:
    lock()
    cdef Function *function = cpu_function(library, name, False)
    if function:
        function.registrations -= 1
        if not function.registrations:
            function.run = function.enqueue = NULL
            sim.cpu_kernels -= 1
            if function.base.references == 1:
                tdelete(function, &cpu_functions, order_functions)
                destroy(&function.base)
    unlock()
    return 0 if function else last_code()


super_kernel = new_function(GE_SUPER_KERNEL_NAME)
if not super_kernel or not add_stub(super_kernel, GE_SUPER_KERNEL_NAME, super_kernel):
    raise MemoryError
