/* The first call's detour: has Python fill the driver table. No later call comes here.
 *
 * libpython is never linked. The process's own interpreter is used if it has one, so that C and
 * Python share a device. Otherwise one is started, and left idle with its GIL released. */
#include <Python.h>
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>

#include "service.h"
#include "shim.h"
#include "version.h"

#define PYTHON_FUNCTIONS(X)                                                                       \
    X(Py_IsInitialized) X(PyPreConfig_InitIsolatedConfig) X(Py_PreInitialize)                     \
    X(PyConfig_InitIsolatedConfig) X(PyConfig_SetBytesString) X(Py_InitializeFromConfig)          \
    X(PyConfig_Clear) X(PyStatus_Exception) X(PyEval_SaveThread) X(PyGILState_Ensure)             \
    X(PyGILState_Release) X(Py_BuildValue) X(PyRun_StringFlags) X(PyDict_GetItemString)           \
    X(PyLong_AsVoidPtr) X(PyBytes_AsString) X(PyErr_Clear) X(Py_DecRef)             \
    X(PyImport_ImportModule)

static struct {
    PYTHON_FUNCTIONS(GE_TABLE_MEMBER)
} py;

static const char bootstrap[] =
    "import importlib, os, sys\n"
    "try:\n"
    "    packages = os.fsdecode(packages)\n"
    "    if packages not in map(os.path.realpath, sys.path):\n"
    "        sys.path.insert(0 if embedded else len(sys.path), packages)\n"
    "    from ge.rt import address_of, tables\n"
    "    if module:\n"
    "        address = importlib.import_module(module).entry_point()\n"
    "    else:\n"
    "        address = address_of(tables.default_table())\n"
    "except Exception as error:\n"
    "    problem = f'{type(error).__name__}: {error}'\n"
    "    if isinstance(error, ImportError):\n"
    "        problem += f', in {sys.executable}; use the Python in which GE is installed'\n"
    "    problem = problem.encode(errors='replace')\n";

const geDriverTable *ge_table;
__thread char ge_start_error[1024];

/* Never held while waiting for the GIL, since a thread that has the GIL may be waiting for it. */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static geEnvironment environment;
static bool prepared, embedded;
static char preparation_error[sizeof ge_start_error];

#define REFUSE(...) (snprintf(preparation_error, sizeof preparation_error, __VA_ARGS__), false)

static bool resolve(void *library) {
    bool complete = true;
#define RESOLVE(name) complete &= (py.name = dlsym(library, #name)) != NULL;
    PYTHON_FUNCTIONS(RESOLVE)
    return complete;
}

/* The first import of Python's signal module takes over SIGINT, so get it done and undo that. */
static void keep_interrupts(void) {
    struct sigaction action;
    sigaction(SIGINT, NULL, &action);
    py.Py_DecRef(py.PyImport_ImportModule("_signal"));
    py.PyErr_Clear();
    sigaction(SIGINT, &action, NULL);
}

/* Isolated, so that the program keeps its locale and its signals, and PYTHON* plays no part. */
static bool start_interpreter(void) {
    PyPreConfig early;
    PyConfig config;
    py.PyPreConfig_InitIsolatedConfig(&early);
    early.utf8_mode = 1;
    /* LeakSanitizer cannot follow pointers through Python's arenas, and would fail the program. */
    if (dlsym(RTLD_DEFAULT, "__lsan_do_leak_check")) {
        early.allocator = PYMEM_ALLOCATOR_MALLOC;
    }
    PyStatus status = py.Py_PreInitialize(&early);
    py.PyConfig_InitIsolatedConfig(&config);
#ifdef Py_GIL_DISABLED
    config.enable_gil = 1; /* GE's modules need it, and would turn it on with a warning */
#endif
    if (!py.PyStatus_Exception(status)) {
        status = py.PyConfig_SetBytesString(&config, &config.program_name, environment.python);
    }
    if (!py.PyStatus_Exception(status)) {
        status = py.Py_InitializeFromConfig(&config);
    }
    py.PyConfig_Clear(&config);
    if (py.PyStatus_Exception(status)) {
        return REFUSE("%.500s did not start: %s", environment.python,
                      status.err_msg ? status.err_msg : "it exited");
    }
    keep_interrupts();
    py.PyEval_SaveThread();
    embedded = true;
    return true;
}

static bool prepare(void) {
    if (!ge_find_environment(&environment)) {
        return REFUSE("libruntime.so cannot tell where it is installed");
    }
    bool in_process = resolve(RTLD_DEFAULT);
    if (in_process && py.Py_IsInitialized()) {
        return true;
    }
    if (!environment.python[0]) {
        return REFUSE("no Python " VERSION " was found above %.500s or on PATH",
                      environment.packages);
    }
    if (!in_process) {
        void *library = ge_open_libpython(environment.python);
        if (!library || !resolve(library)) {
            return REFUSE("%.500s has no shared libpython; install it, or use a Python that was "
                          "built with --enable-shared", environment.python);
        }
    }
    return py.Py_IsInitialized() || start_interpreter();
}

/* A module's entry point, or for null the driver's table. */
static void *fetch(const char *module) {
    void *table = NULL;
    const char *problem = "Python was interrupted while it opened the driver";
    PyGILState_STATE state = py.PyGILState_Ensure();
    PyObject *names = py.Py_BuildValue("{sysisz}", "packages", environment.packages, "embedded",
                                       (int)embedded, "module", module);
    if (names) {
        py.Py_DecRef(py.PyRun_StringFlags(bootstrap, Py_file_input, names, names, NULL));
        py.PyErr_Clear();
        PyObject *address = py.PyDict_GetItemString(names, "address");
        PyObject *text = py.PyDict_GetItemString(names, "problem");
        table = address ? py.PyLong_AsVoidPtr(address) : NULL;
        problem = text ? py.PyBytes_AsString(text) : problem;
    }
    snprintf(ge_start_error, sizeof ge_start_error, "%s", table ? "" : problem);
    py.Py_DecRef(names);
    py.PyGILState_Release(state);
    return table;
}

const geDriverTable *ge_start(void) {
    static bool complained;
    pthread_mutex_lock(&mutex);
    prepared = prepared || (!preparation_error[0] && prepare());
    strcpy(ge_start_error, preparation_error);
    pthread_mutex_unlock(&mutex);

    const geDriverTable *table = ge_start_error[0] ? NULL : fetch(NULL);
    if (table) {
        __atomic_store_n(&ge_table, table, __ATOMIC_RELEASE);
    } else if (!__atomic_exchange_n(&complained, true, __ATOMIC_RELAXED)) {
        /* A program written for the vendor's runtime does not know to ask geGetLastError. */
        fprintf(stderr, "GE's libruntime.so cannot open a device: %s\n", ge_start_error);
    }
    return table;
}

void *geStartService(const char *module, const char **problem) {
    *problem = ge_start_error;
    return ge_driver() ? fetch(module) : NULL;
}
