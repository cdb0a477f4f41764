/* What the files of libascendcl.so share. */
#ifndef GE_ACL_CORE_H
#define GE_ACL_CORE_H

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../strict_src/hooks.h"
#include "acl/acl.h"
#include "bridge.h"
#include "ge/driver.h"

/* These are set once CONNECT has passed. */
extern geAclBridge *bridge;
extern const geDriverTable *driver;
extern const geStrictHooks *strict; /* null outside strict mode */

/* ---- The frame of an exported function ---- */

typedef struct {
    const char *outer; /* the call whose callback made this one, or null */
    void *python_thread;
} Call;

Call begin_call(const char *name);
aclError connect_call(Call *call);
void end_call(Call *call);
const char *current_call(void);

/* Has messages and reports name this function, until it returns. */
#define ENTER_AS(name) __attribute__((cleanup(end_call), unused)) Call call_ = begin_call(name)
#define ENTER() ENTER_AS(__func__)

/* The same for a function that uses the device. The first of these starts the runtime. */
#define CONNECT_AS(name)                                                                          \
    ENTER_AS(name);                                                                               \
    TRY(connect_call(&call_))
#define CONNECT() CONNECT_AS(__func__)

/* The same for one that needs the Python half or its records. In a Python program, an extension
 * module's destructors can call after both have gone. */
aclError require_python(void);
#define CONNECT_TO_PYTHON()                                                                       \
    CONNECT();                                                                                    \
    TRY(require_python())

#define TRY(expression)                                                                           \
    do {                                                                                          \
        aclError code_ = (expression);                                                            \
        if (code_) {                                                                              \
            return code_;                                                                         \
        }                                                                                         \
    } while (0)

/* ---- Failures. Each leaves its text for aclGetRecentErrMsg. ---- */

aclError fail(aclError code, const char *format, ...) __attribute__((format(printf, 2, 3)));
aclError out_of_memory(void);

/* Passes on a driver's result. */
aclError checked(rtError_t code);

/* The same for a call that waits for tasks, one of which may be a model's node. */
aclError awaited(rtError_t code);

#define IS_NULL(argument) (!(argument) && fail(ACL_ERROR_INVALID_PARAM, #argument " is null"))
#define REQUIRE(argument) TRY(IS_NULL(argument) ? ACL_ERROR_INVALID_PARAM : ACL_SUCCESS)

/* ---- Strict mode ---- */

/* Reports this thread's latest failure as a mistake too. */
aclError as_mistake(aclError code);

/* Notes what the current call has made, for aclFinalize. `size` is 0 for anything but memory. */
void remember(const void *resource, size_t size);
void forget(const void *resource);
aclError report_leaks(void);

/* ---- Tensors, memory and runs ---- */

void copy_tensor(geAclTensor *target, const geAclTensor *source);
bool is_dynamic(const geAclTensor *tensor);
aclTensorDesc *describe(aclTensorDesc *reused, const geAclTensor *tensor);

enum { PADDING = 32 }; /* an allocation is rounded up to this, and has as much again */

aclError allocate_on_device(void **address, size_t size);
bool is_on_device(const void *address);

/* The two addresses decide a copy's direction, except that strict mode keeps the stated one. */
rtMemcpyKind_t direction_of(const void *target, const void *source, aclrtMemcpyKind stated);

aclError check_buffer(const geAclRunner *runner, const char *label, bool is_output,
                      aclDataBuffer *buffer, size_t size);
aclError replay(geAclRunner *runner, geAclPlan *plan, aclDataBuffer **buffers, void *stream,
                bool queued);

#endif
