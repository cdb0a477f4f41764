# cython: boundscheck=False, wraparound=False
"""The order of steps across streams: who goes where, and the fewest events that keep it right.

Steps are numbered in a topological order, and `after[i]` lists the steps that step i waits for.
"""

import numpy as np


cdef list _checked(after, Py_ssize_t count):
    cdef list lists = list(after)
    cdef Py_ssize_t step, other
    if len(lists) != count:
        raise ValueError("every step needs a list of dependencies")
    for step in range(count):
        for other in lists[step]:
            if not 0 <= other < step:
                raise ValueError(f"step {step} waits for step {other}, which is not before it")
    return lists


cdef class Order:
    """What happens before what, given the streams, the events and the activations.

    `starters` maps a stream to the step that activates it. `events` lists (sender, receiver), and
    none of them follows from stream order, activations and the other events.
    """

    def __init__(self, streams, after, starters):
        self.streams = np.array(streams, np.intc)
        cdef int count = len(self.streams), step, other, stream, theirs, clock
        cdef list lists = _checked(after, count)
        if min(streams, default=0) < 0:
            raise ValueError("a stream id is negative")
        cdef int stream_count = max(streams, default=0) + 1
        cdef int[::1] current = np.full(stream_count, -1, np.intc)
        self.clock_of = np.zeros(count, np.intc)
        self.clocks = np.full((16, stream_count), -1, np.intc)
        self.clock_count = 1
        self.events = []
        # Steps share a clock until their stream learns something, so few clocks exist.
        for step in range(count):
            stream = self.streams[step]
            clock = current[stream]
            if clock < 0:
                clock, other = 0, starters.get(stream, -1)
                if 0 <= other < step:
                    clock = self._new_clock(0)
                    self._learn(clock, other)
            # The latest sender first, since it may already know of the others.
            for other in sorted(lists[step], reverse=True):
                theirs = self.streams[other]
                if theirs != stream and self.clocks[clock, theirs] < other:
                    clock = self._new_clock(clock)
                    self._learn(clock, other)
                    self.events.append((other, step))
            self.clock_of[step] = current[stream] = clock

    cdef int _new_clock(self, int like) except -1:
        if self.clock_count == self.clocks.shape[0]:
            self.clocks = np.concatenate([self.clocks, self.clocks])
        self.clocks[self.clock_count, :] = self.clocks[like, :]
        self.clock_count += 1
        return self.clock_count - 1

    cdef void _learn(self, int clock, int step) noexcept:
        cdef int i, theirs = self.clock_of[step]
        for i in range(self.clocks.shape[1]):
            self.clocks[clock, i] = max(self.clocks[clock, i], self.clocks[theirs, i])
        self.clocks[clock, self.streams[step]] = step

    cpdef bint before(self, int first, int second) noexcept:
        """Whether one step always finishes before another starts."""
        if not 0 <= first < second < self.streams.shape[0]:
            return False
        if self.streams[first] == self.streams[second]:
            return True
        return self.clocks[self.clock_of[second], self.streams[first]] >= first


def spread(costs, wide, after, int lane_count, double event_cost, double hand_off):
    """A lane for each step, by list scheduling, and the time that the whole would take.

    A step stays with the step that it waited longest for, unless moving gains clearly. A wide
    step uses every core, so it waits for all lanes and runs on the first.
    """
    cdef int count = len(costs), step, lane, best, other
    cdef list lists = _checked(after, count)
    cdef int[::1] lanes = np.zeros(count, np.intc)
    cdef double[::1] finish = np.zeros(count)
    cdef double[::1] free = np.zeros(max(lane_count, 1))
    cdef double[::1] start = np.zeros(max(lane_count, 1))
    cdef double latest, lead
    for step in range(count):
        best, latest = 0, -1
        start[:] = free
        for other in lists[step]:
            if finish[other] > latest:
                best, latest = lanes[other], finish[other]
            for lane in range(lane_count):
                if lane != lanes[other]:
                    start[lane] = max(start[lane], finish[other] + hand_off) + event_cost
        if wide[step]:
            best = 0
            for lane in range(lane_count):
                start[0] = max(start[0], free[lane])
        else:
            lead = 4 * hand_off
            for lane in range(lane_count):
                if start[lane] + lead < start[best]:
                    best, lead = lane, 0
        lanes[step] = best
        free[best] = finish[step] = start[best] + <double>costs[step]
        if wide[step]:
            free[:] = finish[step]
        for other in lists[step]:
            if lanes[other] != best:
                free[lanes[other]] += event_cost
    return np.asarray(lanes).tolist(), max(free)
