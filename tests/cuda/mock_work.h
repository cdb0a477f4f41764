/* The records of mock.c, and the running of its deferred work. The caller holds the lock. */

#define ERRORS(X) \
    X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(NOT_INITIALIZED, 3) X(NO_DEVICE, 100) \
    X(INVALID_DEVICE, 101) X(INVALID_IMAGE, 200) X(INVALID_CONTEXT, 201) X(INVALID_HANDLE, 400) \
    X(ILLEGAL_STATE, 401) X(NOT_FOUND, 500) X(NOT_READY, 600) X(ILLEGAL_ADDRESS, 700) \
    X(CAPTURE_UNSUPPORTED, 900) X(CAPTURE_INVALIDATED, 901) X(CAPTURE_UNMATCHED, 903) \
    X(CAPTURE_UNJOINED, 904) X(CAPTURE_ISOLATION, 905) X(CAPTURED_EVENT, 907) X(WRONG_THREAD, 908)
#define ERROR_NUMBER(name, number) name = number,
#define ERROR_NAME(name, number) case name: return "CUDA_ERROR_" #name;

enum { ERRORS(ERROR_NUMBER) };
enum { GLOBAL, THREAD_LOCAL, RELAXED };

static const char *error_name(int code) {
    switch (code) { ERRORS(ERROR_NAME) }
    return code ? NULL : "CUDA_SUCCESS";
}

typedef void (*Kernel)(const unsigned dims[7], const void *params);
typedef struct Graph Graph;

typedef struct Range {
    char *start;
    size_t size;
    bool pinned;
    struct Range *next;
} Range;

typedef struct {
    long capture; /* the serial of the capture in which it was recorded last, or 0 */
    size_t node;
    bool timed;
    double time;
} Event;

/* Nodes are numbered from 1, and depend only on earlier ones. */
typedef struct {
    enum { EDGE, STAMP, COPY, FILL, KERNEL, GRAPH, FAULT } kind;
    size_t previous, awaited;
    bool wanted, done;
    char *target;
    const char *source;
    size_t size;
    int value;
    Event *event;
    Graph *graph;
    Kernel kernel;
    unsigned dims[7];
    void *params;
} Node;

typedef struct Stream {
    size_t last, last_captured;
    Graph *capture;
    struct Stream *next;
} Stream;

struct Graph {
    Node *nodes;
    size_t count, capacity, retired, last;
    long serial;
    Stream *origin;
    int mode, owners, launches;
    pthread_t thread;
    bool invalid;
};

static Range *ranges;
static Stream legacy_stream, *streams = &legacy_stream;
static Graph queued; /* all the work that is not captured */
static int sticky_error, live_graphs, latest_width;
static bool guarded;

static Range *range_at(const char *address) {
    Range *range = ranges;
    while (range && (uintptr_t)address - (uintptr_t)range->start >= range->size) range = range->next;
    return range;
}

static void protect(bool closed) {
    for (Range *range = ranges; range; range = range->next) {
        if (!range->pinned) {
            mprotect(range->start, range->size, closed ? PROT_NONE : PROT_READ | PROT_WRITE);
        }
    }
}

static Stream *find_stream(void *handle) {
    if ((uintptr_t)handle <= 2) return &legacy_stream;
    Stream *stream = streams;
    while (stream && stream != handle) stream = stream->next;
    return stream;
}

static Graph *find_capture(long serial) {
    for (Stream *stream = streams; stream; stream = stream->next) {
        if (stream->capture && stream->capture->serial == serial) return stream->capture;
    }
    return NULL;
}

static int invalidate(Graph *graph, int error) {
    graph->invalid = true;
    return error;
}

static int submit(void *handle, Node node) {
    Stream *stream = find_stream(handle);
    if (!stream || (stream->capture && stream->capture->invalid)) {
        free(node.params);
        return stream ? CAPTURE_INVALIDATED : INVALID_HANDLE;
    }
    Graph *graph = stream->capture ? stream->capture : &queued;
    size_t *last = stream->capture ? &stream->last_captured : &stream->last;
    node.previous = *last;
    if (graph->count == graph->capacity) {
        graph->capacity = 2 * graph->capacity + 64;
        graph->nodes = realloc(graph->nodes, graph->capacity * sizeof node);
    }
    graph->nodes[graph->count++] = node;
    *last = graph->retired + graph->count;
    return 0;
}

static Node *node_at(Graph *graph, size_t number) {
    return number > graph->retired ? &graph->nodes[number - graph->retired - 1] : NULL;
}

static bool is_ready(Graph *graph, size_t number) {
    return !node_at(graph, number) || node_at(graph, number)->done;
}

static bool is_done(size_t number) { return is_ready(&queued, number); }

/* Marks a node and all that it depends on. */
static void want(Graph *graph, size_t number) {
    if (node_at(graph, number)) node_at(graph, number)->wanted = true;
    for (; number > graph->retired; number--) {
        Node *node = node_at(graph, number);
        if (!node->wanted) continue;
        if (node_at(graph, node->previous)) node_at(graph, node->previous)->wanted = true;
        if (node_at(graph, node->awaited)) node_at(graph, node->awaited)->wanted = true;
    }
}

static bool is_joined(Graph *graph) {
    want(graph, graph->last);
    for (size_t i = 0; i < graph->count; i++) {
        if (!graph->nodes[i].wanted && graph->nodes[i].kind != EDGE) return false;
    }
    return true;
}

static void run_wanted(Graph *graph, bool latest_first);

/* Whole pages of zeros are given back and not written, which keeps a large scratch cheap. */
static void fill(char *target, int value, size_t size) {
    bool is_paged = !value && ((uintptr_t)target | size) % (size_t)getpagesize() == 0;
    if (size && (!is_paged || madvise(target, size, MADV_DONTNEED))) memset(target, value, size);
}

static void perform(Node *node) {
    struct timespec now;
    if (node->kind == COPY) memmove(node->target, node->source, node->size);
    if (node->kind == FILL) fill(node->target, node->value, node->size);
    if (node->kind == KERNEL) node->kernel(node->dims, node->params);
    if (node->kind == FAULT) sticky_error = ILLEGAL_ADDRESS;
    if (node->kind == STAMP) {
        clock_gettime(CLOCK_MONOTONIC, &now);
        node->event->time = now.tv_sec * 1e3 + now.tv_nsec / 1e6;
    }
    if (node->kind == GRAPH) {
        for (size_t i = 0; i < node->graph->count; i++) node->graph->nodes[i].done = false;
        run_wanted(node->graph, node->graph->launches++ % 2 == 0);
    }
}

/* Always runs the earliest node that can go, or the latest, which shows up a missing edge. */
static void run_wanted(Graph *graph, bool latest_first) {
    for (size_t step = 0; step < graph->count; step++) {
        Node *node = &graph->nodes[latest_first ? graph->count - 1 - step : step];
        if (!node->wanted || node->done) continue;
        if (!is_ready(graph, node->previous) || !is_ready(graph, node->awaited)) continue;
        if (!sticky_error) perform(node);
        node->done = true;
        if (latest_first) step = -1;
    }
}

static int run_queued(void) {
    if (!queued.count) return sticky_error;
    if (guarded) protect(false);
    run_wanted(&queued, true);
    if (guarded) protect(true);
    size_t done = 0;
    while (done < queued.count && queued.nodes[done].done) free(queued.nodes[done++].params);
    memmove(queued.nodes, queued.nodes + done, (queued.count - done) * sizeof(Node));
    queued.count -= done;
    queued.retired += done;
    return sticky_error;
}

static int finish(size_t number) {
    want(&queued, number);
    return run_queued();
}

static int finish_all(void) {
    for (size_t i = 0; i < queued.count; i++) queued.nodes[i].wanted = true;
    return run_queued();
}

static void drop_graph(Graph *graph) {
    if (--graph->owners) return;
    for (size_t i = 0; i < graph->count; i++) free(graph->nodes[i].params);
    free(graph->nodes);
    free(graph);
    live_graphs--;
}
