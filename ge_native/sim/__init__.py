"""The simulator: a device whose cores are the host's.

Each module implements some of the rt* functions, under their own names. From the bottom up:
`state` and `core` hold the records, `space`, `memory` and `pool` the resources, `tasks` does the
work, `queues` and `replay` schedule it, and the rest check and carry out calls.

The CUDA driver is these same functions. They reach a card through `state.Cards`.
"""

from importlib import import_module

from ge_native.driver import exported_functions

_ENTRY_MODULES = (
    "callbacks",
    "contexts",
    "control",
    "copies",
    "dumps",
    "events",
    "hooks",
    "info",
    "launches",
    "memory",
    "models",
    "registry",
    "streams",
    "tasks",
)


def functions() -> dict[str, int]:
    """The address of each of the simulator's functions, by name."""
    addresses: dict[str, int] = {}
    for name in _ENTRY_MODULES:
        addresses |= exported_functions(import_module(f"{__name__}.{name}"))
    return addresses
