/* The version in the names of Python's program and library. */
#ifndef GE_SHIM_VERSION_H
#define GE_SHIM_VERSION_H

#include <Python.h>

#ifdef Py_GIL_DISABLED
#define ABI_FLAGS "t"
#else
#define ABI_FLAGS ""
#endif

#define VERSION Py_STRINGIFY(PY_MAJOR_VERSION) "." Py_STRINGIFY(PY_MINOR_VERSION) ABI_FLAGS

#endif
