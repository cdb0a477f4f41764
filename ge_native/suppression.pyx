# cython: boundscheck=False, wraparound=False, cdivision=True
"""Greedy non-maximum suppression of boxes."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int64_t

cdef enum:
    BLOCK = 16  # kept boxes that are compared at once, as vectors
    TOP = 0  # the fields of a box
    LEFT = 1
    BOTTOM = 2
    RIGHT = 3
    AREA = 4
    FIELDS = 5
    GIVEN = 4  # numbers that describe a box


cdef inline bint ranks_before(const floating *scores, int64_t a, int64_t b) noexcept nogil:
    """NaN ranks last."""
    cdef floating x = scores[a], y = scores[b]
    if x == x and y == y:
        return x > y or (x == y and a < b)
    return x == x or (y != y and a < b)


cdef void sift_down(
    const floating *scores, int64_t *heap, Py_ssize_t size, Py_ssize_t place
) noexcept nogil:
    cdef int64_t moving = heap[place]
    cdef Py_ssize_t child = 2 * place + 1
    while child < size:
        child += child + 1 < size and ranks_before(scores, heap[child + 1], heap[child])
        if not ranks_before(scores, heap[child], moving):
            break
        heap[place] = heap[child]
        place, child = child, 2 * child + 1
    heap[place] = moving


cdef inline bint overlaps(
    const floating *box, const floating *block, floating threshold
) noexcept nogil:
    """Whether the intersection over the union is above the threshold, for any box of a block."""
    cdef floating height, width, shared
    cdef int found = 0, i
    for i in range(BLOCK):
        height = min(box[BOTTOM], block[BOTTOM * BLOCK + i]) - max(box[TOP], block[TOP * BLOCK + i])
        width = min(box[RIGHT], block[RIGHT * BLOCK + i]) - max(box[LEFT], block[LEFT * BLOCK + i])
        shared = height * width
        found |= (
            (height > 0)
            & (shared > 0)
            & (shared / (box[AREA] + block[AREA * BLOCK + i] - shared) > threshold)
        )
    return found


cdef inline void measure(const floating *given, bint centered, floating *box) noexcept nogil:
    """A NaN among the given numbers reaches the area, and the box then overlaps nothing."""
    cdef floating first, second
    cdef int axis
    for axis in range(2):
        first, second = given[axis], given[2 + axis]
        if centered:
            first, second = first - second / 2, first + second / 2
        elif second < first:
            first, second = second, first
        box[TOP + axis], box[BOTTOM + axis] = first, second
    box[AREA] = (box[BOTTOM] - box[TOP]) * (box[RIGHT] - box[LEFT])


cdef Py_ssize_t keep_best(
    const floating *boxes,
    bint centered,
    const floating *scores,
    int64_t *heap,
    Py_ssize_t size,
    floating *blocks,
    floating threshold,
    int64_t *kept,
    Py_ssize_t most,
) noexcept nogil:
    """A heap gives the candidates in order, and spares sorting those that are never reached."""
    cdef Py_ssize_t count = 0, first, i
    cdef int64_t best
    cdef floating box[FIELDS]
    for i in range(size // 2 - 1, -1, -1):
        sift_down(scores, heap, size, i)
    while size and count < most:
        size -= 1
        best, heap[0] = heap[0], heap[size]
        sift_down(scores, heap, size, 0)
        measure(boxes + best * GIVEN, centered, box)
        first = 0
        while first < count and not overlaps(box, blocks + first * FIELDS, threshold):
            first += BLOCK
        if first < count:
            continue
        first = count - count % BLOCK
        if first == count:  # empty boxes fill a new block, and overlap nothing
            for i in range(FIELDS * BLOCK):
                blocks[first * FIELDS + i] = 0
        for i in range(FIELDS):
            blocks[first * FIELDS + i * BLOCK + count % BLOCK] = box[i]
        kept[count] = best
        count += 1
    return count


def suppress(
    const floating[:, ::1] boxes not None,
    const floating[::1] scores not None,
    candidates,
    Py_ssize_t most,
    double threshold,
    bint centered=False,
):
    """Up to `most` of the candidates, best first. Of equal scores, the earlier box goes first.

    A row of boxes is two opposite corners, or if `centered` the centre and then the size.
    """
    order = np.array(candidates, np.int64)
    if boxes.shape[0] != scores.shape[0] or boxes.shape[1] != GIVEN:
        raise ValueError("the boxes do not fit the scores")
    cdef int64_t[::1] heap = order
    cdef Py_ssize_t size = heap.shape[0], i
    for i in range(size):
        if not 0 <= heap[i] < scores.shape[0]:
            raise ValueError(f"there is no box {heap[i]}")
    most = max(min(most, size), 0)
    result = np.empty(most, np.int64)
    if not most:
        return result
    cdef int64_t[::1] kept = result
    cdef floating[::1] blocks = np.empty((most + BLOCK) * FIELDS, "f" if floating is float else "d")
    cdef floating bound = <floating>threshold
    with nogil:
        size = keep_best(
            &boxes[0, 0], centered, &scores[0], &heap[0], size, &blocks[0], bound, &kept[0], most
        )
    return result[:size]
