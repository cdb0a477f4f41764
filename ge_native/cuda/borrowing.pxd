from libc.stdint cimport uintptr_t

from ge_native.cuda.arrays cimport DeviceArray

cpdef DeviceArray borrow(value, port, int card, uintptr_t stream=*)
cpdef check_target(DeviceArray array, port, tuple shape)
