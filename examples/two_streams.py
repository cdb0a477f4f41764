"""Two streams, an event and a kernel of our own, through libruntime.so and ctypes."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_uint32, c_uint64, c_void_p, sizeof
from typing import Any

from ge.rt.config import library_path

COUNT = 1000
BLOCKS = 8

GE_DEV_BINARY_MAGIC_HOST = 0x47454B31
RT_MEMORY_HBM = 2
RT_MEMCPY_HOST_TO_DEVICE = 1
RT_MEMCPY_DEVICE_TO_HOST = 2


class LaunchContext(ctypes.Structure):
    """The start of geLaunchContext."""

    _fields_ = (
        ("size", c_uint32),
        ("block_idx", c_uint32),
        ("block_dim", c_uint32),
        ("args_size", c_uint32),
        ("args", POINTER(c_uint64)),
        ("address_offset", ctypes.c_int64),
    )


KernelFn = ctypes.CFUNCTYPE(c_int32, POINTER(LaunchContext))


class KernelDef(ctypes.Structure):
    _fields_ = (
        ("size", c_uint32),
        ("flags", c_uint32),
        ("name", c_char_p),
        ("run", KernelFn),
        ("tile", c_void_p),
        ("user_data", c_void_p),
    )


class DevBinary(ctypes.Structure):
    _fields_ = (
        ("magic", c_uint32),
        ("version", c_uint32),
        ("data", POINTER(KernelDef)),
        ("length", c_uint64),
    )


runtime = ctypes.CDLL(str(library_path()))
runtime.geGetLastError.restype = c_char_p


def call(name: str, *args: Any) -> None:
    if code := getattr(runtime, name)(*args):
        raise RuntimeError(f"{name}: error {code}: {runtime.geGetLastError().decode()}")


@KernelFn
def square(context: Any) -> int:
    """One block of y = x * x."""
    ctx = context.contents
    x, y = (ctypes.cast(ctx.args[i] + ctx.address_offset, POINTER(c_float)) for i in (0, 1))
    start, end = (COUNT * block // ctx.block_dim for block in (ctx.block_idx, ctx.block_idx + 1))
    for i in range(start, end):
        y[i] = x[i] * x[i]
    return 0


def main() -> None:
    kernel = KernelDef(sizeof(KernelDef), 0, b"square", square)
    binary = DevBinary(GE_DEV_BINARY_MAGIC_HOST, 0, ctypes.pointer(kernel), sizeof(kernel))
    stub = byref(kernel)  # any unique address names the function
    source, result = (c_float * COUNT)(*range(COUNT)), (c_float * COUNT)()
    size = c_uint64(sizeof(source))
    image, upload, compute, uploaded, x, y = (c_void_p() for _ in range(6))

    call("rtSetDevice", 0)
    call("rtDevBinaryRegister", byref(binary), byref(image))
    call("rtFunctionRegister", image, stub, b"square", b"square", 0)
    call("rtStreamCreate", byref(upload), 0)
    call("rtStreamCreate", byref(compute), 0)
    call("rtEventCreate", byref(uploaded))
    call("rtMalloc", byref(x), size, RT_MEMORY_HBM)
    call("rtMalloc", byref(y), size, RT_MEMORY_HBM)

    call("rtMemcpyAsync", x, size, source, size, RT_MEMCPY_HOST_TO_DEVICE, upload)
    call("rtEventRecord", uploaded, upload)

    args = (c_void_p * 2)(x, y)
    call("rtStreamWaitEvent", compute, uploaded)
    call("rtKernelLaunch", stub, BLOCKS, args, sizeof(args), None, compute)
    call("rtMemcpyAsync", result, size, y, size, RT_MEMCPY_DEVICE_TO_HOST, compute)
    call("rtStreamSynchronize", compute)
    print(f"the squares below {COUNT} add up to {sum(result):.0f}")

    call("rtFree", x)
    call("rtFree", y)
    call("rtEventDestroy", uploaded)
    call("rtStreamDestroy", upload)
    call("rtStreamDestroy", compute)
    call("rtDevBinaryUnRegister", image)
    call("rtDeviceReset", 0)


if __name__ == "__main__":
    main()
