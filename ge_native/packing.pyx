# cython: boundscheck=False, wraparound=False, cdivision=True
"""Packs buffers into an arena: pure functions from lifetimes and sizes to offsets."""

from itertools import product

import numpy as np

from libc.stdint cimport INT64_MAX, int64_t, uint64_t
from libc.stdlib cimport qsort

from ge_native.ordering cimport Order

cdef enum:
    MAX_ROUNDS = 2000
    MAX_WORK = 4000000  # conflicts visited by the search, which so takes about 0.1 s at most


cpdef bint dead_before(Order order, tuple deaths, tuple births) except -1:
    """Whether each of one buffer's last uses finishes before any first use of another starts."""
    cdef int death, birth
    for death in deaths:
        for birth in births:
            if not order.before(death, birth):
                return False
    return True


def find_conflicts(Order order, list births, list deaths, Py_ssize_t limit):
    """For each buffer, the others that may be alive with it. None past `limit` pairs.

    Buffers are sorted by their first birth. Each has one birth and one death for each stream that
    uses it.
    """
    cdef Py_ssize_t count = len(births), index, other, pairs = 0
    cdef list conflicts = [[] for _ in range(count)]
    cdef list live = [], kept, queue
    cdef tuple frontier
    cdef int birth, now
    cdef dict upcoming = {}  # for each stream, its births from the last to the next
    for birth in sorted({birth for own in births for birth in own}, reverse=True):
        if not 0 <= birth < order.streams.shape[0]:
            raise ValueError(f"there is no step {birth}")
        upcoming.setdefault(order.streams[birth], []).append(birth)
    for index in range(count):
        now = min(births[index])
        for queue in upcoming.values():
            while queue and queue[len(queue) - 1] < now:
                queue.pop()
        frontier = tuple([queue[len(queue) - 1] for queue in upcoming.values() if queue])
        kept = []
        for other in live:
            if not dead_before(order, deaths[other], births[index]):
                conflicts[other].append(index)
                conflicts[index].append(other)
                kept.append(other)
            elif not dead_before(order, deaths[other], frontier):  # else dead for all that follow
                kept.append(other)
        pairs += len(live)
        if pairs > limit:
            return None
        live = kept
        live.append(index)
    return conflicts


cdef struct Span:
    int64_t start
    int64_t end


cdef int _by_start(const void *a, const void *b) noexcept nogil:
    cdef int64_t x = (<const Span *>a).start, y = (<const Span *>b).start
    return (x > y) - (x < y)


cdef class _Problem:
    cdef int64_t[::1] sizes
    cdef int64_t[::1] first  # buffer i conflicts with others[first[i]:first[i + 1]]
    cdef int64_t[::1] others
    cdef int64_t[::1] offsets
    cdef int64_t[:, ::1] spans
    cdef Py_ssize_t top  # the buffer that ends highest

    def __init__(self, sizes, conflicts):
        if len(sizes) != len(conflicts) or min(sizes) < 0 or sum(sizes) >= INT64_MAX:
            raise ValueError("the sizes do not fit the conflicts, or 64 bits")
        others = np.array([other for own in conflicts for other in own], np.int64)
        if np.any((others < 0) | (others >= len(sizes))):
            raise ValueError("a conflict names no buffer")
        self.sizes, self.others = np.array(sizes, np.int64), others
        self.first = np.cumsum([0, *map(len, conflicts)], dtype=np.int64)
        self.offsets = np.zeros(len(sizes), np.int64)
        self.spans = np.zeros((max(map(len, conflicts)) + 1, 2), np.int64)

    cdef int64_t solve(self, int64_t[::1] sequence, bint tightest) noexcept:
        """Place buffers in turn, each in the lowest or the tightest gap. Gives the height."""
        cdef Span *spans = <Span *>&self.spans[0, 0]
        cdef Py_ssize_t turn, index, edge, other, count, i
        cdef int64_t height = -1, reach, gap, best_gap, offset
        self.offsets[:] = -1
        for turn in range(sequence.shape[0]):
            index, count = sequence[turn], 0
            for edge in range(self.first[index], self.first[index + 1]):
                other = self.others[edge]
                offset = self.offsets[other]
                if offset >= 0:
                    spans[count] = Span(offset, offset + self.sizes[other])
                    count += 1
            qsort(spans, count, sizeof(Span), _by_start)
            reach, offset, best_gap = 0, -1, INT64_MAX
            for i in range(count):
                gap = spans[i].start - reach
                if self.sizes[index] <= gap < best_gap:
                    offset, best_gap = reach, gap if tightest else 0
                reach = max(reach, spans[i].end)
            self.offsets[index] = offset if offset >= 0 else reach
            if self.offsets[index] + self.sizes[index] > height:
                height, self.top = self.offsets[index] + self.sizes[index], index
        return height


def place(sizes, conflicts, int64_t enough=0):
    """Offsets at which no two conflicting buffers overlap. Stops looking at the height `enough`.

    It starts from the best of a few greedy orders, largest first among them. Then it keeps moving
    the buffer that ends highest to an earlier turn, while that is no worse. It is deterministic.
    """
    if not sizes:
        return []
    cdef _Problem problem = _Problem(sizes, conflicts)
    cdef int64_t best = INT64_MAX, height
    cdef Py_ssize_t top = 0, turn, target, count = len(sizes)
    size, degree = np.array(sizes, float), np.diff(problem.first)
    for rank, tightest in product((size, size * degree, degree, 0 * size), (True, False)):
        trial = np.argsort(-rank, kind="stable").astype(np.int64)
        if best > enough and (height := problem.solve(trial, tightest)) < best:
            best, sequence, top, offsets = height, trial, problem.top, np.array(problem.offsets)
    cdef uint64_t state = 1
    for _ in range(min(MAX_ROUNDS, MAX_WORK // (count + problem.others.shape[0]))):
        if best <= enough:
            break
        state = state * 6364136223846793005ULL + 1442695040888963407ULL
        # Now and then a random buffer moves instead, to leave a dead end.
        turn = (state >> 40) % count if (state >> 32) % 3 == 0 else np.argmax(sequence == top)
        target = (state >> 12) % (turn + 1)
        trial = sequence.copy()
        trial[target + 1:turn + 1], trial[target] = sequence[target:turn], sequence[turn]
        height = problem.solve(trial, (state >> 60) & 1)
        if height <= best:
            best, sequence, top, offsets = height, trial, problem.top, np.array(problem.offsets)
    return offsets.tolist()
