from collections.abc import Callable

PYTHON_KERNEL: int  # the address of a geKernelDef
DUMP_HANDLER: int  # the address of a geDumpFn

def token_for(callback: Callable[..., bool]) -> int: ...
def memory_at(pointer: int, size: int, writable: bool) -> memoryview: ...
