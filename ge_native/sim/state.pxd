"""The simulator's records. One lock guards them all, except where a comment says otherwise."""

from libc.stdint cimport int32_t, int64_t, uint16_t, uint32_t, uint64_t

from ge_native.driver cimport geTaskFailure, rtError_t
from ge_native.kernel_abi cimport geKernelFn, geLaunchContext

cdef extern from "ge/driver.h" nogil:
    ctypedef bint c_bool "bool"

    enum:
        GE_OPTION_DEVICE_COUNT
        GE_OPTION_CORES
        GE_OPTION_MAX_STREAMS
        GE_OPTION_MAX_EVENTS
        GE_OPTION_MAX_NOTIFIES
        GE_OPTION_MAX_MODELS
        GE_OPTION_MAX_TASKS
        GE_OPTION_MAX_MEMORY
        GE_OPTION_ORDER_SEED
        GE_OPTION_DEADLOCK_MS

    ctypedef struct geTaskTime:
        uint32_t stream_id
        uint32_t task_id
        uint32_t core
        uint32_t count
        uint64_t start
        uint64_t end
        uint64_t total

    ctypedef int32_t (*geDumpFn)(void *, uint32_t, uint32_t, c_bool) noexcept nogil
    ctypedef c_bool (*geInterruptFn)(void *) noexcept nogil
    ctypedef void (*rtCallback_t)(void *) noexcept nogil

cdef enum:
    MAX_DEVICES = 64  # of the simulator, and as many cards
    FIRST_CARD = 64  # in these records, the cards' numbers follow those of the simulator's devices
    DEVICE_SLOTS = 128
    MAX_CORES = 256
    OPTION_COUNT = 10
    MESSAGE_SIZE = 1024
    NO_TASK = -1  # the ids in a failure of a whole run

cdef enum Kind:
    CONTEXT
    STREAM
    EVENT
    NOTIFY
    LABEL
    MODEL
    IMAGE
    FUNCTION
    KIND_COUNT

# The start of everything that has a handle. Its memory is only ever reused for the same kind, so
# a handle can be looked up without the lock.
cdef struct Object:
    uint64_t handle  # 0 once destroyed
    uint64_t context
    Object *next_free
    uint32_t id
    uint32_t generation
    uint32_t references
    int32_t device
    Kind kind
    char *name  # owned, or null

cdef struct Context:
    Object base
    uint64_t default_stream

cdef struct Function:
    Object base
    geKernelFn run  # null if there is nothing that the simulator could call
    geKernelFn enqueue  # in its place, for a kernel with GE_KERNEL_ENQUEUES
    void *user_data
    Function *next  # in its image
    uint32_t registrations  # of an AI CPU kernel
    bint on_aicpu
    bint foreign  # code for a real chip

# What rtFunctionRegister makes.
cdef struct Stub:
    const void *key
    char *name
    Function *function
    Stub *next  # in its image

cdef struct Image:
    Object base
    Function *functions
    Stub *stubs
    bint foreign

cdef struct Task

# An event or a notify.
cdef struct Event:
    Object base
    uint32_t fired  # atomic; a notify counts its signals here
    bint shared  # used beyond one model, so another thread may be waiting or about to record
    bint recorded_by_model
    bint awaited_by_model
    uint64_t model  # the first that records it, or else the first that captured it
    uint64_t time
    # What the host has issued on plain streams, which decides the record that a wait means.
    bint armed  # a record, and no reset since
    bint awaited  # a wait for a record that is still to be issued
    bint consumed  # and the reset after that wait
    uint64_t lead  # the waits and resets, in turns, that are ahead of the records: two for each
    Task *early_waits  # the queued waits that the next record will be given to
    uint64_t stream  # of the latest record
    uint64_t position

cdef struct Label:
    Object base
    uint64_t model  # 0 if it is not tied to one yet
    uint64_t stream
    uint32_t position
    bint placed

cdef enum TaskKind:
    # Work, which is the same on every stream
    KERNEL
    SUPER_KERNEL
    COPY
    INDIRECT_COPY
    FILL
    REDUCE
    TRACE
    NOTHING
    # Order between streams
    RECORD
    RESET
    WAIT
    # Only on a plain stream
    RUN_MODEL
    CALLBACK
    # Only in a model
    PLACE_LABEL
    GOTO
    GOTO_IF
    GOTO_INDEX
    ACTIVATE
    SWITCH
    SWITCH_N
    END_GRAPH
    EXIT

cdef enum TaskFlag:
    DUMPED = 1
    OWN_ARGS = 2
    OWN_SM_DESC = 4
    HOST_SOURCE = 8
    HOST_TARGET = 16
    CARD_ARGS = 32  # the host cannot read the args in place

cdef enum MemoryKind:
    DEVICE_MEMORY
    MANAGED_MEMORY
    PINNED_MEMORY
    STAGED_MEMORY

# Who can read some memory.
cdef enum Reach:
    HOST_ALONE
    HOST_AND_CARD
    CARD_ALONE

cdef struct Block:
    uint64_t start
    uint64_t room
    uint64_t size  # 0 once it is freed
    MemoryKind kind
    Reach reach
    int32_t device
    uint64_t context
    bint captured  # a model may refer to it
    Block *previous
    Block *next
    Block *next_staged

cdef struct Launch:
    const void *args
    const void *sm_desc
    uint32_t blocks
    uint32_t args_size
    Block *staged

cdef struct Transfer:
    void *target
    const void *source
    uint64_t size
    uint32_t operation  # the fill value, or the kind of reduction
    uint32_t data_type

cdef struct Signal:
    uint64_t stream  # where the record that a wait means was issued, or 0
    uint64_t position
    Task *next_early
    Task **early_link  # what points to it while it is among its event's early waits
    bint tests_flag  # as well, since it may mean a later record
    uint32_t seconds

cdef struct Branch:
    uint64_t target  # a label or a stream
    const void *left
    const void *right  # or null for the immediate
    int64_t immediate
    uint32_t count  # of labels or cases
    uint16_t condition
    uint16_t width

cdef struct Mark:
    uint64_t id
    uint64_t model_id
    uint32_t tag

cdef struct Callback:
    rtCallback_t function
    void *user_data
    bint blocks
    bint finished

cdef struct Core

cdef struct Run:
    rtError_t (*replay)(Object *model, uint64_t handle, uint64_t ticket, Core *core) noexcept nogil
    uint64_t ticket

cdef union Operands:
    Launch launch
    Transfer transfer
    Signal signal
    Branch branch
    Mark mark
    Callback callback
    Run run

cdef struct Task:
    uint16_t kind
    uint16_t flags
    uint32_t id
    Object *subject  # the function, event or model, of which the task holds a reference
    void *owned  # freed with the task
    Operands of

cdef struct QueuedTask:
    Task task
    QueuedTask *next
    bint era

cdef enum StreamState:
    IDLE
    READY
    RUNNING
    BLOCKED

# An operand that a dump plan names.
cdef struct Dump:
    Dump *next
    uint64_t model_id  # the plan's own number for the model
    uint32_t task_id
    bint after
    const void *cell  # that holds the operand's address
    uint64_t size
    uint64_t step
    char *folder
    char *steps
    char name[192]

cdef struct Model

cdef struct Stream:
    Object base
    uint32_t flags
    StreamState state
    Stream *next  # among the ready or the blocked
    Dump *dumps
    # Bound to a model. During a run, the model's own lock guards these and the two above.
    Model *model
    Stream *sibling
    Task *tasks
    geTaskTime *times
    uint32_t count
    uint32_t capacity
    uint32_t position
    uint32_t restarts
    uint32_t restart_position
    uint32_t index  # among the model's streams
    bint is_head
    uint64_t priority
    # Plain
    QueuedTask *first
    QueuedTask *last
    uint64_t issued  # atomic
    uint64_t completed  # atomic
    uint64_t blocked_since
    bint subscribed
    uint64_t subscriber
    uint64_t failed_position  # atomic: of the first failure not reported yet, or 0
    bint told_event  # that failure has been the result of an rtEventSynchronize
    geTaskFailure failure

cdef struct StreamList:
    Stream *first
    Stream *last

cdef enum ModelState:
    AT_REST
    IN_RUN
    FAILING
    ABORTING
    IN_EDIT

cdef struct Team

cdef struct Model:
    Object base
    uint32_t state  # atomic. Whoever takes it out of AT_REST owns the rest of the record.
    uint32_t loaded  # atomic
    uint32_t has_plan  # atomic: a stream of it may have dumps
    bint profiled
    void *runner  # the card's own record of a model on a card
    uint32_t cores
    uint32_t stream_count
    uint32_t checked_epoch
    Stream *streams
    Stream *last_stream
    geDumpFn dump
    void *dump_data
    geInterruptFn interrupt
    void *interrupt_data
    bint has_tasks
    uint32_t last_task_id
    uint32_t last_stream_id
    uint32_t queued_runs
    uint64_t tickets  # how many runs have ever been queued
    uint64_t aborted_tickets  # atomic
    uint64_t queue  # where the latest is
    uint64_t queue_position
    # One run
    uint64_t seed
    Core *caller  # that asks the interrupt handler, or null
    uint64_t next_question
    Team *team  # null when one thread runs every stream
    geTaskFailure failure
    uint32_t lock
    uint32_t active  # atomic: how many streams are ready or running
    StreamList ready
    StreamList blocked

# What a thread needs to run kernels. A kernel that runs a model gets a second one inside it.
cdef struct Core:
    geLaunchContext launch
    Team *team  # that it is working in, or null
    uint32_t seat
    uint32_t limit  # of the cores that its work may use
    uint64_t float_mode  # to go back to
    Team *own_team
    Core *inner
    Core *outer
    geTaskFailure failure

cdef struct Thread:
    Core *core  # not null inside a task
    Core *first_core
    uint64_t context
    bint in_callback
    uint32_t duties  # the streams and the callback that it is running, unless it has stalled
    bint has_issued
    uint32_t last_task_id
    uint32_t last_stream_id
    # A launch in three steps
    bint configured
    uint32_t blocks
    void *sm_desc
    void *stream
    char *args
    uint32_t args_size
    Block *staged
    # The latest failure
    rtError_t code
    geTaskFailure failure
    char message[MESSAGE_SIZE]

# Records that cores share are padded, so that no cache line holds two busy fields.
cdef struct Seat:
    uint64_t blocks  # atomic: the first unclaimed block of its share, and the end in the high half
    Team *team
    uint32_t index
    uint32_t worker
    char padding[104]

ctypedef void (*Errand)(void *subject, Core *core) noexcept nogil

cdef struct Team:
    Seat seats[MAX_CORES]
    # The task whose blocks are on offer
    geKernelFn run
    void *user_data
    const void *args
    const void *sm_desc
    uint32_t args_size
    uint32_t block_dim
    uint32_t shares
    uint32_t failed  # atomic
    char padding_1[80]
    uint32_t finished  # atomic: blocks that others than the poster have run
    char padding_2[124]
    uint32_t offers  # atomic: errands that nobody has taken
    uint32_t limit
    Errand errand
    void *errand_subject
    char padding_3[104]
    uint32_t posting  # atomic: someone's blocks are on offer
    uint32_t recruiting  # atomic
    uint32_t size  # atomic
    uint32_t owned  # atomic
    Team *next
    geTaskFailure failure

cdef struct Device:
    uint64_t default_context
    uint64_t sets
    uint64_t bytes
    uint64_t live[<int>KIND_COUNT]

# Where a task sends control.
cdef struct Destination:
    Stream *stream  # null if control goes on to the next task
    uint32_t position

# All that differs on a real card. Every argument has been checked.
cdef struct Cards:
    # These need not have the lock and never take it. They report through `fail`.
    rtError_t (*allocate)(int device, uint64_t size, Reach reach, uint64_t *start) noexcept nogil
    void (*free)(int device, uint64_t start, Reach reach) noexcept nogil
    rtError_t (*memory_info)(int device, size_t *spare, size_t *total) noexcept nogil
    rtError_t (*copy)(int device, void *target, const void *source, uint64_t size) noexcept nogil
    rtError_t (*fill)(int device, void *target, uint32_t value, uint64_t size) noexcept nogil
    void (*forget)(Model *model) noexcept nogil
    # These are called without the lock, and report in `core.failure`.
    rtError_t (*perform)(const Task *task, Stream *stream, Core *core) noexcept nogil
    rtError_t (*decide)(
        Model *model, const Task *task, Destination *destination, geTaskFailure *failure
    ) noexcept nogil
    rtError_t (*begin)(Model *model, Core *core) noexcept nogil
    # Takes note of a task, if it can pass before the work that has been deferred is done.
    bint (*defer)(Model *model, Stream *stream, const Task *task) noexcept nogil
    rtError_t (*flush)(Model *model, Core *core) noexcept nogil
    rtError_t (*end)(Model *model, bint complete, Core *core) noexcept nogil

cdef struct Simulator:
    uint64_t options[OPTION_COUNT]
    const Cards *cards  # null until the CUDA driver is opened
    # Strict mode turns the addresses in calls into pointers, but not those that lie in memory.
    int64_t address_offset
    void *(*map_pages)(size_t size) noexcept nogil  # in place of mmap, or null
    uint32_t memory_epoch  # atomic: changes when memory that a model may refer to goes away
    char padding[128]
    Device devices[DEVICE_SLOTS]
    uint64_t queued_tasks[2]  # by the era in which they were issued
    bint era
    uint64_t default_streams
    uint64_t functions
    uint64_t cpu_kernels
    uint64_t host_ranges
    uint64_t allocations
    uint64_t bytes


cdef inline bint on_card(const Object *subject) noexcept nogil:
    return subject.device >= FIRST_CARD


cdef inline int device_number(int slot) noexcept nogil:
    """The number by which callers know a device."""
    return slot - FIRST_CARD if slot >= FIRST_CARD else slot
