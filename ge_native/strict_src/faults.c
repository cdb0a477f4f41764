/* Explains a fault in the callers' view, and then lets it take its course, so that a debugger or a
 * core file shows the line. The fault is in the program's own code, or in a call that it gave such
 * an address to store a result at. */
#include <signal.h>
#include <string.h>

#include "strict.h"

static struct sigaction previous;

/* False if the host may use the address after all: another thread has just opened its page. */
static bool explain(const char *address) {
    static __thread const char *retried;
    LOCKED();
    const Allocation *found = allocation_at(address);
    const Access *queued = find_conflict(&(Access){address, 1, true}, NULL);
    if (found && found->freer) {
        mistake("use after free: host code touches %s, which %s has freed", describe(address).text,
                found->freer);
    } else if (!found || found->kind == DEVICE_MEMORY) {
        mistake("host access to device memory: host code touches %s. Copy it with %srtMemcpy",
                describe(address).text, found && !strncmp(found->maker, "acl", 3) ? "acl" : "");
    } else if (queued) {
        mistake("buffer in use: host code touches %s, but %s on stream %u %s it, and the host has "
                "not waited for that stream since", describe(address).text, queued->call,
                queued->stream, verb(queued));
    } else if (retried != address) {
        retried = address;
        return false;
    } else {
        mistake("out of range: host code touches %s", describe(address).text);
    }
    return true;
}

static void on_fault(int number, siginfo_t *info, void *context) {
    bool is_fault = info->si_code > 0; /* and not a signal that someone has sent */
    bool is_ours = is_fault && is_in_view(info->si_addr);
    if (is_ours && !explain(info->si_addr)) {
        return;
    }
    if (is_ours || previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
        sigaction(number, &previous, NULL); /* which gets the fault when it repeats */
        if (!is_fault) {
            raise(number);
        }
    } else if (previous.sa_flags & SA_SIGINFO) {
        previous.sa_sigaction(number, info, context);
    } else {
        previous.sa_handler(number);
    }
}

void install_fault_handler(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigaction(SIGSEGV, &action, &previous);
}
