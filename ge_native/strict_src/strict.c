/* The table, the mutex and the reports. */
#include "strict.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_AFTER_REPORTS = 66, REPORT_SIZE = 1000 };

const geDriverTable *inner;
__thread bool is_own_work;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static __thread bool has_mutex;
static rtError_t (*fail_with)(const char *text);
static const char *(*outer_call)(void);
static unsigned reports;

/* A call that stores its result through a bad address faults while its thread has the mutex. */
bool lock_records(void) {
    if (has_mutex) {
        return false;
    }
    pthread_mutex_lock(&mutex);
    return has_mutex = true;
}

void unlock_records(bool *locked) {
    if (*locked) {
        has_mutex = false;
        pthread_mutex_unlock(&mutex);
    }
}

void give_up(void) {
    fputs("GE_STRICT: the host is out of memory\n", stderr);
    _exit(EXIT_AFTER_REPORTS);
}

void *grow(void *memory, size_t old_size, size_t size) {
    char *grown = realloc(memory, size);
    if (!grown) {
        give_up();
    }
    memset(grown + old_size, 0, size - old_size);
    return grown;
}

const char *call_name(const char *function) {
    const char *outer = outer_call ? outer_call() : NULL;
    return outer ? outer : function;
}

static void report(const char *text) {
    __atomic_add_fetch(&reports, 1, __ATOMIC_RELAXED);
    dprintf(STDERR_FILENO, "GE_STRICT: %s\n", text);
}

void forget_reports(void) {
    reports = 0;
}

rtError_t refuse(const char *text) {
    return fail_with(text);
}

rtError_t mistake(const char *format, ...) {
    char text[REPORT_SIZE];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    report(text);
    return refuse(text);
}

/* Programs ignore the results of their frees, and CI reads only the exit status. */
__attribute__((destructor)) static void fail_process_after_reports(void) {
    if (reports) {
        fflush(NULL);
        dprintf(STDERR_FILENO, "GE_STRICT: %u mistake%s reported\n", reports,
                reports == 1 ? " was" : "s were");
        _exit(EXIT_AFTER_REPORTS);
    }
}

static void name_calls(const char *(*current)(void)) {
    outer_call = current;
}

static void set_own_work(bool own) {
    is_own_work = own;
}

const geStrictHooks strict_hooks = {name_calls, report, state_size, declare, set_own_work};

void install(geDriverTable *table, const geDriverTable *simulator,
             rtError_t (*fail)(const char *)) {
    inner = simulator;
    fail_with = fail;
    install_allocations(table, (geDriverExtensions *)table->ext);
    install_copies(table);
    install_launches(table);
    install_streams(table);
    install_fault_handler();
    install_fork_handlers();
}
