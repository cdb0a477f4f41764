"""The ranks of a job that `mpiexec` has started. See docs/collectives.md."""

from ge.collectives.world import current

__all__ = ["rank", "size"]


def rank() -> int:
    """This process's number, from 0."""
    return current().rank


def size() -> int:
    """How many processes there are. One that was started alone is a world of one."""
    return current().size
