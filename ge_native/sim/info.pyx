"""What the simulator says about itself, its settings, and the features that it lacks."""

from libc.stdint cimport UINT32_MAX, UINT64_MAX, uint64_t
from libc.string cimport memcpy, memset, strcpy, strlen

from ge_native.driver cimport geTaskFailure
from ge_native.sim cimport codes, state
from ge_native.sim.core cimport check_device, fail, lock, missing, setting, sim, this_thread, unlock
from ge_native.sim.port cimport store64

cdef extern from "ge/extensions.h":
    enum:
        AICPU_DEPLOY_CROSS_OS
        FEATURE_TYPE_MEMCPY
        FEATURE_TYPE_MEMORY
        FEATURE_TYPE_SCHE
        FEATURE_TYPE_BLOCKING_OPERATOR
        FEATURE_TYPE_FFTS_MODE
        RT_AICPU_BLOCKING_OP_NOT_SUPPORT
        RT_CAPABILITY_NOT_SUPPORT
        RT_CAPABILITY_SUPPORT
        RT_MODE_NO_FFTS
        RT_MODULE_TYPE_VECTOR_CORE
        RT_RUN_MODE_ONLINE
        RT_SCHEDULE_SOFTWARE

    ctypedef struct geLiveCounts:
        uint64_t size
        uint64_t contexts
        uint64_t streams
        uint64_t events
        uint64_t notifies
        uint64_t labels
        uint64_t models
        uint64_t images
        uint64_t functions
        uint64_t cpu_kernels
        uint64_t host_ranges
        uint64_t allocations
        uint64_t bytes

cdef enum:
    RUNTIME_VERSION = 1050  # that of the ABI, 1.5
    INFO_VERSION = 1
    INFO_CORE_COUNT = 3
    SOC_NAME_SIZE = 64

cdef char soc_name[SOC_NAME_SIZE]  # empty until it is set


cdef rtError_t answer(void *result, int64_t value, size_t size) noexcept nogil:
    if not result:
        return missing("the result")
    memcpy(result, &value, size)
    return 0


cdef rtError_t fill_record(void *record, uint64_t size, void *value, uint64_t full) noexcept nogil:
    """Fill as much of a size-prefixed record as the caller's version of it has."""
    if size < sizeof(uint64_t):
        return fail(codes.PARAM_INVALID, "the record's size field cannot be %lu", size)
    memcpy(record, value, min(size, full))
    return 0


cdef api rtError_t rtGetDeviceCount(int32_t *count) noexcept nogil:
    return answer(count, setting(state.GE_OPTION_DEVICE_COUNT), 4)


cdef api rtError_t rtGetAiCoreCount(uint32_t *count) noexcept nogil:
    return answer(count, setting(state.GE_OPTION_CORES), 4)


cdef api rtError_t rtGetRuntimeVersion(uint32_t *version) noexcept nogil:
    return answer(version, RUNTIME_VERSION, 4)


cdef api rtError_t rtGetRunMode(uint32_t *mode) noexcept nogil:
    return answer(mode, RT_RUN_MODE_ONLINE, 4)


cdef api rtError_t rtGetAicpuDeploy(uint32_t *deploy) noexcept nogil:
    """Any answer but CROSS_THREAD, which would ask for models to start from an AI CPU stream."""
    return answer(deploy, AICPU_DEPLOY_CROSS_OS, 4)


cdef api rtError_t rtSetTSDevice(uint32_t scheduler) noexcept nogil:
    return 0 if scheduler <= 1 else fail(codes.PARAM_INVALID, "there is no scheduler %u", scheduler)


cdef api rtError_t rtGetDeviceInfo(
    uint32_t device, int32_t module, int32_t info, int64_t *value
) noexcept nogil:
    cdef int cores = setting(state.GE_OPTION_CORES)
    return check_device(device) or device_info(module, info, cores, value)


cdef rtError_t device_info(int32_t module, int32_t info, int cores, int64_t *value) noexcept nogil:
    if not 0 <= module <= RT_MODULE_TYPE_VECTOR_CORE or info not in (INFO_VERSION, INFO_CORE_COUNT):
        return fail(codes.PARAM_INVALID, "module %d has no information of type %d", module, info)
    if info == INFO_VERSION:
        return answer(value, RUNTIME_VERSION, 8)
    return answer(value, cores, 8)


cdef api rtError_t rtGetDeviceCapability(
    int32_t device, int32_t module, int32_t feature, int32_t *value
) noexcept nogil:
    return check_device(device) or capability(module, feature, value)


cdef rtError_t capability(int32_t module, int32_t feature, int32_t *value) noexcept nogil:
    if 0 <= module <= RT_MODULE_TYPE_VECTOR_CORE:
        if feature == FEATURE_TYPE_SCHE:
            return answer(value, RT_SCHEDULE_SOFTWARE, 4)
        if feature == FEATURE_TYPE_BLOCKING_OPERATOR:
            return answer(value, RT_AICPU_BLOCKING_OP_NOT_SUPPORT, 4)
        if feature == FEATURE_TYPE_FFTS_MODE:
            return answer(value, RT_MODE_NO_FFTS, 4)
    return fail(codes.PARAM_INVALID, "module %d has no feature %d", module, feature)


cdef api rtError_t rtGetRtCapability(int32_t feature, int32_t info, int64_t *value) noexcept nogil:
    """Copies can be zero-copy, and no memory is limited to 4 GiB."""
    if info == 0 and feature == FEATURE_TYPE_MEMCPY:
        return answer(value, RT_CAPABILITY_SUPPORT, 8)
    if info == 0 and feature == FEATURE_TYPE_MEMORY:
        return answer(value, RT_CAPABILITY_NOT_SUPPORT, 8)
    return fail(codes.PARAM_INVALID, "feature %d has no sub-feature %d", feature, info)


cdef api rtError_t rtSetSocVersion(const char *name) noexcept nogil:
    if not name or not 0 < strlen(name) < SOC_NAME_SIZE:
        return fail(codes.PARAM_INVALID, "a chip's name has 1 to %d characters", SOC_NAME_SIZE - 1)
    lock()
    strcpy(soc_name, name)
    unlock()
    return 0


cdef api rtError_t rtGetSocVersion(char *name, uint32_t capacity) noexcept nogil:
    return chip_name(name, capacity, "Simulator")


cdef rtError_t chip_name(char *name, uint32_t capacity, const char *own) noexcept nogil:
    if not name:
        return missing("the result")
    lock()
    cdef const char *chosen = <const char *>soc_name if soc_name[0] else own
    cdef size_t size = strlen(chosen) + 1
    if size <= capacity:
        memcpy(name, chosen, size)
    unlock()
    return 0 if size <= capacity else fail(codes.PARAM_INVALID, "the name needs %lu bytes", size)


cdef api const char *geGetLastError() noexcept nogil:
    return this_thread().message


cdef api rtError_t geGetLastFailure(geTaskFailure *failure) noexcept nogil:
    cdef geTaskFailure latest = this_thread().failure
    if not failure:
        return missing("the result")
    if not latest.code:
        memset(&latest, 0, sizeof(latest))
    latest.size = failure.size
    return fill_record(failure, failure.size, &latest, sizeof(latest))


cdef api rtError_t geSetOption(uint32_t option, uint64_t value) noexcept nogil:
    cdef uint64_t least = option == state.GE_OPTION_DEVICE_COUNT or option == state.GE_OPTION_CORES
    cdef uint64_t most = UINT32_MAX
    if option >= state.OPTION_COUNT:
        return fail(codes.PARAM_INVALID, "there is no option %u", option)
    if option == state.GE_OPTION_DEVICE_COUNT:
        most = state.MAX_DEVICES
    elif option == state.GE_OPTION_CORES:
        most = state.MAX_CORES
    elif option == state.GE_OPTION_MAX_MEMORY or option == state.GE_OPTION_ORDER_SEED:
        most = UINT64_MAX
    if not least <= value <= most:
        return fail(codes.PARAM_INVALID, "%lu is not from %lu to %lu", value, least, most)
    lock()
    store64(&sim.options[option], value)
    unlock()
    return 0


cdef api rtError_t geGetOption(uint32_t option, uint64_t *value) noexcept nogil:
    if option >= state.OPTION_COUNT:
        return fail(codes.PARAM_INVALID, "there is no option %u", option)
    return answer(value, setting(option), 8)


cdef uint64_t count_live(state.Kind kind) noexcept nogil:
    cdef uint64_t count = 0
    cdef int device
    for device in range(<int>state.DEVICE_SLOTS):
        count += sim.devices[device].live[<int>kind]
    return count


cdef api rtError_t geGetLiveCounts(geLiveCounts *result) noexcept nogil:
    cdef geLiveCounts counts
    if not result:
        return missing("the result")
    lock()
    counts.size = result.size
    counts.contexts = count_live(state.CONTEXT)
    counts.streams = count_live(state.STREAM) - sim.default_streams
    counts.events = count_live(state.EVENT)
    counts.notifies = count_live(state.NOTIFY)
    counts.labels = count_live(state.LABEL)
    counts.models = count_live(state.MODEL)
    counts.images = count_live(state.IMAGE)
    counts.functions = sim.functions
    counts.cpu_kernels = sim.cpu_kernels
    counts.host_ranges = sim.host_ranges
    counts.allocations = sim.allocations
    counts.bytes = sim.bytes
    unlock()
    return fill_record(result, result.size, &counts, sizeof(counts))


cdef rtError_t lack(const char *feature) noexcept nogil:
    return fail(codes.FEATURE_NOT_SUPPORT, "this device does not support %s", feature)


cdef api rtError_t rtFftsTaskLaunch(void *_info, void *_stream) noexcept nogil:
    return lack("FFTS tasks")


cdef api rtError_t rtModelBindQueue(void *_model, uint32_t _queue, uint32_t _flag) noexcept nogil:
    return lack("binding queues to a model")


cdef api rtError_t rtMallocHostSharedMemory(void *_request, void *_result) noexcept nogil:
    return lack("shared host memory")


cdef api rtError_t rtFreeHostSharedMemory(void *_request) noexcept nogil:
    return lack("shared host memory")


cdef api rtError_t rtDebugRegister(
    void *_model, uint32_t _mode, const void *_buffer, uint32_t *_stream_id, uint32_t *_task_id
) noexcept nogil:
    return lack("overflow debugging")


cdef api rtError_t rtDebugUnRegister(void *_model) noexcept nogil:
    return lack("overflow debugging")


cdef api rtError_t rtDebugRegisterForStream(
    void *_stream, uint32_t _mode, const void *_buffer, uint32_t *_stream_id, uint32_t *_task_id
) noexcept nogil:
    return lack("overflow debugging")


cdef api rtError_t rtDebugUnRegisterForStream(void *_stream) noexcept nogil:
    return lack("overflow debugging")
