from collections.abc import Callable

PYTHON_KERNEL: int  # the address of a geKernelDef
PLANNED_KERNEL: int  # the address of a geKernelDef
INTERRUPT_HANDLER: int  # the address of a geInterruptFn
DUMP_HANDLER: int  # the address of a geDumpFn

def token_for(callback: Callable[..., object]) -> int: ...
def memory_at(pointer: int, size: int, writable: bool) -> memoryview: ...
def take_interruption() -> BaseException | None: ...
