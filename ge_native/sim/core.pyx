# cython: cdivision=True
"""What every part of the simulator shares: the lock, per-thread state, errors and handles."""

from libc.stdio cimport snprintf
from libc.stdlib cimport calloc, free
from libc.string cimport memset, strlen
from posix.mman cimport (
    MAP_ANONYMOUS, MAP_FAILED, MAP_NORESERVE, MAP_PRIVATE, PROT_READ, PROT_WRITE, mmap, munmap,
)
from posix.stdlib cimport posix_memalign

from ge_native.driver cimport GE_ERROR_TEXT_SIZE
from ge_native.kernel_abi cimport GE_SCRATCH_SIZE, geLaunchContext
from ge_native.sim cimport codes, state
from ge_native.sim.port cimport float_mode, load, load64, pthread_atfork, set_float_mode, store
from ge_native.sim.port cimport store64
from ge_native.sim.state cimport MESSAGE_SIZE

cdef extern from *:
    """
    static pthread_mutex_t sim_mutex = PTHREAD_MUTEX_INITIALIZER;
    static __thread void *sim_thread;
    """
    ctypedef struct pthread_mutex_t:
        pass
    pthread_mutex_t sim_mutex
    void *sim_thread

cdef extern from "<pthread.h>" nogil:
    ctypedef unsigned int pthread_key_t
    int pthread_mutex_lock(pthread_mutex_t *mutex)
    int pthread_mutex_unlock(pthread_mutex_t *mutex)
    int pthread_key_create(pthread_key_t *key, void (*destructor)(void *) noexcept nogil)
    int pthread_setspecific(pthread_key_t key, const void *value)

cdef extern from "<stdarg.h>" nogil:
    ctypedef struct va_list:
        pass
    void va_start(va_list arguments, const char *last)
    void va_end(va_list arguments)
    int vsnprintf(char *text, size_t size, const char *format, va_list arguments)

cdef enum:
    CHUNK_OBJECTS = 256
    CHUNKS = 65536

cdef struct Slab:
    const char *noun
    size_t object_size
    int limit_option  # or -1
    rtError_t exhausted
    uint32_t used  # atomic
    Object *free
    char *chunks[CHUNKS]

cdef Slab slabs[<int>state.KIND_COUNT]
cdef pthread_key_t thread_key
cdef Thread threads_without_memory


cdef void lock() noexcept nogil:
    """Never held around a kernel or a callback, since those may take the GIL."""
    pthread_mutex_lock(&sim_mutex)


cdef void unlock() noexcept nogil:
    pthread_mutex_unlock(&sim_mutex)


cdef void end_thread(void *data) noexcept nogil:
    global sim_thread
    cdef Thread *thread = <Thread *>data
    cdef Core *core
    while thread.first_core:
        core = thread.first_core
        thread.first_core = core.inner
        if core.own_team:
            store(&core.own_team.owned, False)
        munmap(core.launch.scratch, GE_SCRATCH_SIZE)
        free(core)
    free(thread.args)
    free(thread)
    sim_thread = NULL


cdef void *pointer_for(uint64_t address) noexcept nogil:
    """For a device address that has been read from memory. Null stays null."""
    return <void *>(address + sim.address_offset) if address else NULL


cdef Thread *this_thread() noexcept nogil:
    global sim_thread
    if not sim_thread:
        sim_thread = calloc(1, sizeof(Thread))
        if not sim_thread:
            return &threads_without_memory
        pthread_setspecific(thread_key, sim_thread)
    return <Thread *>sim_thread


cdef Core *new_core(Core *outer) noexcept nogil:
    cdef Core *core = <Core *>calloc(1, sizeof(Core))
    if not core:
        return NULL
    core.launch.scratch = mmap(
        NULL, GE_SCRATCH_SIZE, PROT_READ | PROT_WRITE,
        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0
    )
    if core.launch.scratch == MAP_FAILED:
        free(core)
        return NULL
    core.launch.size = sizeof(geLaunchContext)
    core.launch.address_offset = sim.address_offset
    core.launch.scratch_size = GE_SCRATCH_SIZE
    core.launch.error = core.failure.cause
    core.launch.error_size = GE_ERROR_TEXT_SIZE
    core.outer = outer
    return core


cdef uint64_t setting(int option) noexcept nogil:
    """It may change at any time, and workers read it without the lock."""
    return load64(&sim.options[option])


cdef Core *enter_core() noexcept nogil:
    """Get this thread ready to run kernels, in the float mode that all cores share."""
    cdef Thread *thread = this_thread()
    cdef Core **slot = &thread.core.inner if thread.core else &thread.first_core
    if not slot[0] and thread != &threads_without_memory:
        slot[0] = new_core(thread.core)
    cdef Core *core = slot[0]
    if not core:
        out_of_memory()
        return NULL
    thread.core = core
    core.limit = setting(state.GE_OPTION_CORES)
    core.float_mode = float_mode()
    if core.float_mode:
        set_float_mode(0)
    return core


cdef void leave_core(Core *core) noexcept nogil:
    if core.float_mode:
        set_float_mode(core.float_mode)
    (<Thread *>sim_thread).core = core.outer


cdef rtError_t fail(rtError_t code, const char *format, ...) noexcept nogil:
    """Note why this thread's call fails, and return the code."""
    cdef Thread *thread = this_thread()
    cdef va_list arguments
    va_start(arguments, format)
    vsnprintf(thread.message, MESSAGE_SIZE, format, arguments)
    va_end(arguments)
    thread.code = code
    thread.failure.code = 0
    return code


cdef rtError_t missing(const char *what) noexcept nogil:
    return fail(codes.PARAM_INVALID, "%s is null", what)


cdef rtError_t out_of_memory() noexcept nogil:
    return fail(codes.MEMORY_ALLOCATION, "the host is out of memory")


cdef rtError_t last_code() noexcept nogil:
    """The result that goes with a null from a function that has called `fail`."""
    return this_thread().code


cdef rtError_t blame(
    geTaskFailure *failure, rtError_t code, const char *format, ...
) noexcept nogil:
    """Note why a task fails, and return the code."""
    cdef va_list arguments
    va_start(arguments, format)
    vsnprintf(failure.cause, GE_ERROR_TEXT_SIZE, format, arguments)
    va_end(arguments)
    failure.code = code
    failure.member = 0
    failure.kernel_result = 0
    return code


cdef void explain(geTaskFailure *failure, const char *format, ...) noexcept nogil:
    """Add to a failure's cause, as far as there is room."""
    cdef size_t used = strlen(failure.cause)
    cdef va_list arguments
    va_start(arguments, format)
    vsnprintf(failure.cause + used, GE_ERROR_TEXT_SIZE - used, format, arguments)
    va_end(arguments)


cdef rtError_t report(const geTaskFailure *failure) noexcept nogil:
    """Make a task's failure that of this thread's call."""
    cdef Thread *thread = this_thread()
    if failure.task_id == <uint32_t>state.NO_TASK:
        return fail(failure.code, "%s", failure.cause)
    snprintf(
        thread.message, MESSAGE_SIZE, "task %u on stream %u: %s",
        failure.task_id, failure.stream_id, failure.cause
    )
    thread.failure = failure[0]
    thread.code = failure.code
    return failure.code


cdef inline Object *object_at(Slab *slab, uint32_t index) noexcept nogil:
    cdef char *chunk = slab.chunks[index // CHUNK_OBJECTS]
    return <Object *>(chunk + index % CHUNK_OBJECTS * slab.object_size)


cdef Object *take_slot(Slab *slab) noexcept nogil:
    cdef Object *slot = slab.free
    cdef size_t chunk_size = CHUNK_OBJECTS * slab.object_size
    cdef void *chunk
    if slot:
        slab.free = slot.next_free
        return slot
    if slab.used % CHUNK_OBJECTS == 0:
        if slab.used == CHUNKS * CHUNK_OBJECTS or posix_memalign(&chunk, 64, chunk_size):
            return NULL
        slab.chunks[slab.used // CHUNK_OBJECTS] = <char *>chunk
    slot = object_at(slab, slab.used)
    memset(slot, 0, sizeof(Object))
    slot.id = slab.used
    store(&slab.used, slab.used + 1)
    return slot


cdef Object *create(Kind kind, int device, uint64_t context) noexcept nogil:
    """A zeroed object. Its handle packs generation, id and kind, so a stale one finds nothing."""
    cdef Slab *slab = &slabs[<int>kind]
    cdef uint64_t *live = &sim.devices[device].live[<int>kind]
    if slab.limit_option >= 0 and live[0] >= setting(slab.limit_option):
        fail(
            slab.exhausted, "device %d has no %s left: its limit is %lu",
            state.device_number(device), slab.noun, setting(slab.limit_option)
        )
        return NULL
    cdef Object *made = take_slot(slab)
    if not made:
        fail(slab.exhausted, "the host has no room for another %s", slab.noun)
        return NULL
    memset(made + 1, 0, slab.object_size - sizeof(Object))
    made.generation = made.generation % 0x7FFFFFFF + 1
    made.references = 1
    made.kind = kind
    made.device = device
    made.context = context
    store64(&made.handle, <uint64_t>made.generation << 32 | made.id << 8 | <uint32_t>kind << 4)
    live[0] += 1
    return made


cdef Object *create_here(Kind kind) noexcept nogil:
    cdef Context *context = current_context()
    return create(kind, context.base.device, context.base.handle) if context else NULL


cdef void destroy(Object *target) noexcept nogil:
    """End the handle. The object lasts until the tasks that refer to it are gone."""
    store64(&target.handle, 0)
    sim.devices[target.device].live[<int>target.kind] -= 1
    release(target)


cdef void release(Object *target) noexcept nogil:
    target.references -= 1
    if target.references == 0:
        free(target.name)
        target.name = NULL
        target.next_free = slabs[<int>target.kind].free
        slabs[<int>target.kind].free = target


cdef Object *find(uint64_t handle, Kind kind) noexcept nogil:
    cdef Slab *slab = &slabs[<int>kind]
    cdef uint32_t index = <uint32_t>handle >> 8
    if handle == 0 or index >= load(&slab.used):
        return NULL
    cdef Object *found = object_at(slab, index)
    return found if load64(&found.handle) == handle else NULL


cdef Object *require(const void *handle, Kind kind) noexcept nogil:
    cdef Object *found = find(<uint64_t>handle, kind)
    if not found:
        fail(
            codes.INVALID_HANDLE, "0x%lx is not the handle of a live %s",
            <uint64_t>handle, noun(kind)
        )
    return found


cdef Object *next_live(Kind kind, uint32_t *cursor) noexcept nogil:
    """Step through the objects of a kind, from a cursor of 0. They may come and go meanwhile."""
    cdef Slab *slab = &slabs[<int>kind]
    cdef Object *found
    while cursor[0] < slab.used:
        found = object_at(slab, cursor[0])
        cursor[0] += 1
        if found.handle:
            return found
    return NULL


cdef const char *noun(Kind kind) noexcept nogil:
    return slabs[<int>kind].noun


cdef Context *current_context() noexcept nogil:
    cdef Object *context = find(this_thread().context, state.CONTEXT)
    if not context:
        fail(codes.CONTEXT_NULL, "this thread has no context; call rtSetDevice or rtCtxSetCurrent")
    return <Context *>context


cdef rtError_t check_device(long device) noexcept nogil:
    cdef long count = setting(state.GE_OPTION_DEVICE_COUNT)
    if 0 <= device < count:
        return 0
    return fail(codes.INVALID_DEVICEID, "there is no device %ld; the count is %ld", device, count)


cdef void define(
    Kind kind, const char *name, size_t size, int limit_option=-1,
    rtError_t exhausted=codes.RESOURCE_ALLOC_FAIL
) noexcept:
    cdef Slab *slab = &slabs[<int>kind]
    slab.noun = name
    slab.object_size = (size + 63) // 64 * 64
    slab.limit_option = limit_option
    slab.exhausted = exhausted


define(state.CONTEXT, "context", sizeof(Context))
define(
    state.STREAM, "stream", sizeof(state.Stream),
    state.GE_OPTION_MAX_STREAMS, codes.NO_STREAM_RESOURCE
)
define(
    state.EVENT, "event", sizeof(state.Event), state.GE_OPTION_MAX_EVENTS, codes.NO_EVENT_RESOURCE
)
define(
    state.NOTIFY, "notify", sizeof(state.Event),
    state.GE_OPTION_MAX_NOTIFIES, codes.NO_NOTIFY_RESOURCE
)
define(state.LABEL, "label", sizeof(state.Label))
define(
    state.MODEL, "model", sizeof(state.Model), state.GE_OPTION_MAX_MODELS, codes.NO_MODEL_RESOURCE
)
define(state.IMAGE, "image", sizeof(state.Image))
define(state.FUNCTION, "function", sizeof(state.Function))
pthread_key_create(&thread_key, end_thread)
pthread_atfork(lock, unlock, unlock)
