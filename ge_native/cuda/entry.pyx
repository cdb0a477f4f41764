"""The rt* functions that name or describe a device. All others are the simulator's."""

from libc.stdint cimport int32_t, int64_t, uint32_t, uint64_t

from ge_native.cuda cimport library
from ge_native.cuda.library cimport check, check_process, cu, enter, leave
from ge_native.driver cimport rtError_t
from ge_native.sim cimport codes, state
from ge_native.sim.contexts cimport create_context, reset_device, set_device
from ge_native.sim.core cimport fail, find, last_code, this_thread
from ge_native.sim.events cimport create_notify
from ge_native.sim.info cimport answer, capability, chip_name, device_info
from ge_native.sim.state cimport FIRST_CARD

cdef enum:
    MULTIPROCESSOR_COUNT = 16
    NAME_SIZE = 64


cdef rtError_t check_card(long number) noexcept nogil:
    cdef int count = library.card_count
    if 0 <= number < count:
        return check_process()
    return fail(codes.INVALID_DEVICEID, "there is no CUDA card %ld; the count is %d", number, count)


cdef rtError_t open_card(int number) noexcept nogil:
    """A card that is busy, full or lost is refused here, and not by some later call."""
    if check_card(number) or enter(FIRST_CARD + number):
        return last_code()
    leave()
    return 0


cdef int current_card() noexcept nogil:
    cdef state.Object *context = find(this_thread().context, state.CONTEXT)
    return context.device - FIRST_CARD if context and state.on_card(context) else 0


cdef rtError_t find_card(long number, int *device) noexcept nogil:
    return check_card(number) or check(cu.DeviceGet(device, number), "cuDeviceGet")


cdef rtError_t count_cores(long number, int *cores) noexcept nogil:
    cdef int device = 0
    return find_card(number, &device) or check(
        cu.DeviceGetAttribute(cores, MULTIPROCESSOR_COUNT, device), "cuDeviceGetAttribute"
    )


cdef api rtError_t rtGetDeviceCount(int32_t *count) noexcept nogil:
    return answer(count, library.card_count, 4)


cdef api rtError_t rtSetDevice(int32_t number) noexcept nogil:
    return open_card(number) or set_device(FIRST_CARD + number)


cdef api rtError_t rtDeviceReset(int32_t number) noexcept nogil:
    """The CUDA context stays, since other libraries may be using it."""
    return check_card(number) or reset_device(FIRST_CARD + number)


cdef api rtError_t rtCtxCreate(uint64_t *result, uint32_t mode, int32_t number) noexcept nogil:
    return open_card(number) or create_context(result, mode, FIRST_CARD + number)


cdef api rtError_t rtCtxCreateEx(uint64_t *result, uint32_t mode, int32_t number) noexcept nogil:
    return rtCtxCreate(result, mode, number)


cdef api rtError_t rtNotifyCreate(int32_t number, uint64_t *result) noexcept nogil:
    return check_card(number) or create_notify(FIRST_CARD + number, result)


cdef api rtError_t rtGetAiCoreCount(uint32_t *count) noexcept nogil:
    cdef int cores = 0
    return count_cores(current_card(), &cores) or answer(count, cores, 4)


cdef api rtError_t rtGetDeviceInfo(
    uint32_t number, int32_t module, int32_t info, int64_t *value
) noexcept nogil:
    cdef int cores = 0
    return count_cores(number, &cores) or device_info(module, info, cores, value)


cdef api rtError_t rtGetDeviceCapability(
    int32_t number, int32_t module, int32_t feature, int32_t *value
) noexcept nogil:
    return check_card(number) or capability(module, feature, value)


cdef api rtError_t rtGetSocVersion(char *name, uint32_t capacity) noexcept nogil:
    cdef char own[NAME_SIZE]
    cdef int device = 0
    if find_card(current_card(), &device):
        return last_code()
    if check(cu.DeviceGetName(own, NAME_SIZE, device), "cuDeviceGetName"):
        return last_code()
    own[NAME_SIZE - 1] = 0
    return chip_name(name, capacity, own)
