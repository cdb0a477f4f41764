# cython: boundscheck=False, wraparound=False, cdivision=True
"""Greedy non-maximum suppression of boxes."""

import numpy as np

from cython cimport floating
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy

cdef enum:
    BLOCK = 16  # kept boxes that are compared at once, as vectors
    TOP = 0  # the fields of a box
    LEFT = 1
    BOTTOM = 2
    RIGHT = 3
    AREA = 4
    FIELDS = 5
    GIVEN = 4  # numbers that describe a box


cdef struct Entry:  # of a tournament, in which entry i is the winner of 2i and 2i + 1
    uint64_t key  # 0 once the candidate has been taken
    Py_ssize_t place  # among the candidates


cdef inline uint64_t key_of(double score) noexcept nogil:
    """Keys are in the order of the scores, and NaN ranks last."""
    cdef uint64_t bits, sign = <uint64_t>1 << 63
    score += 0.0  # which leaves no -0
    memcpy(&bits, &score, sizeof(bits))
    return bits ^ (sign | <uint64_t>(<int64_t>bits >> 63)) if score == score else 1


cdef inline void play(Entry *entries, Py_ssize_t i) noexcept nogil:
    """Without a branch, which no processor could predict."""
    cdef const Entry *pair = entries + 2 * i
    entries[i] = pair[pair[1].key + (pair[1].place < pair[0].place) > pair[0].key]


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
    const int64_t *candidates,
    Py_ssize_t size,
    Entry *entries,
    floating *blocks,
    floating threshold,
    int64_t *kept,
    Py_ssize_t most,
) noexcept nogil:
    """A tournament gives the candidates in order, and spares sorting those never reached."""
    cdef Py_ssize_t count = 0, first, i
    cdef int64_t best
    cdef floating box[FIELDS]
    for i in range(size):
        entries[size + i] = Entry(key_of(scores[candidates[i]]), i)
    for i in range(size - 1, 0, -1):
        play(entries, i)
    while entries[1].key and count < most:
        best, i = candidates[entries[1].place], size + entries[1].place
        entries[i].key = 0
        while i > 1:
            i //= 2
            play(entries, i)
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


cdef Py_ssize_t list_true(const uint8_t *flags, Py_ssize_t size, int64_t *places) noexcept nogil:
    """Most are false, so it passes over eight at a time."""
    cdef Py_ssize_t count = 0, first = 0, i
    cdef uint64_t word = 0
    while first < size:
        if first + 8 <= size:
            memcpy(&word, flags + first, sizeof(word))
        if word or first + 8 > size:
            for i in range(first, min(first + 8, size)):
                places[count] = i
                count += flags[i] != 0
        first += 8
    return count


def suppress(
    const floating[:, :, ::1] boxes not None,
    const floating[:, :, ::1] scores not None,
    eligible,
    Py_ssize_t most,
    double threshold,
    bint centered=False,
):
    """Rows of batch, class and box: up to `most` eligible boxes for each class, best first.

    Of equal scores, the earlier one goes first. A box is two opposite corners, or if `centered` the
    centre and then the size.
    """
    cdef Py_ssize_t batches = scores.shape[0], classes = scores.shape[1], size = scores.shape[2]
    eligible = np.ascontiguousarray(eligible, bool)
    if (boxes.shape[0], boxes.shape[1], boxes.shape[2]) != (batches, size, GIVEN):
        raise ValueError("the boxes do not fit the scores")
    if eligible.shape != (batches, classes, size):
        raise ValueError("the flags do not fit the scores")
    most = max(min(most, size), 0)
    result = np.empty((min(np.count_nonzero(eligible), batches * classes * most), 3), np.int64)
    if not len(result):
        return result
    cdef const uint8_t[:, :, ::1] flags = eligible.view(np.uint8)
    cdef int64_t[:, ::1] rows = result
    cdef int64_t[::1] among = np.empty(size, np.int64), kept = np.empty(most, np.int64)
    cdef floating[::1] blocks = np.empty((most + BLOCK) * FIELDS, "f" if floating is float else "d")
    cdef unsigned char[::1] room = np.empty(2 * size * sizeof(Entry), np.uint8)
    cdef Py_ssize_t total = 0, batch, label, count, i
    with nogil:
        for batch in range(batches):
            for label in range(classes):
                count = list_true(&flags[batch, label, 0], size, &among[0])
                if count:
                    count = keep_best(
                        &boxes[batch, 0, 0], centered, &scores[batch, label, 0], &among[0], count,
                        <Entry *>&room[0], &blocks[0], <floating>threshold, &kept[0],
                        min(most, rows.shape[0] - total),
                    )
                for i in range(count):
                    rows[total, 0], rows[total, 1], rows[total, 2] = batch, label, kept[i]
                    total += 1
    return result[:total].copy()
