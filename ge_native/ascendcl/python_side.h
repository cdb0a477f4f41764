/* The C code of ge_native.acl_bridge, the module that holds the bridge. */
#include <Python.h>

#include "bridge.h"

static void *release_gil(void) {
    return Py_IsInitialized() && PyGILState_Check() ? PyEval_SaveThread() : NULL;
}

static void restore_gil(void *state) {
    PyEval_RestoreThread(state);
}

static geAclBridge bridge = {
    .python_is_running = Py_IsInitialized,
    .release_gil = release_gil,
    .restore_gil = restore_gil,
};
