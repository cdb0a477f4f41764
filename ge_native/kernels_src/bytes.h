/* Moving elements whose dtype does not matter. */
#ifndef GE_KERNELS_BYTES_H
#define GE_KERNELS_BYTES_H

#include "common.h"

/* The bytes that a core copies in a nanosecond. Roughly. */
#define BYTES_PER_NANOSECOND 16.0

/* memcpy, without the call for the sizes of single elements. */
INLINE void copy_bytes(char *to, const char *from, int64_t size) {
    switch (size) {
    case 1: memcpy(to, from, 1); break;
    case 4: memcpy(to, from, 4); break;
    case 8: memcpy(to, from, 8); break;
    default: memcpy(to, from, size);
    }
}

INLINE void copy_items_of(char *restrict to, const char *restrict from, int64_t stride,
                          int64_t count, const int64_t size) {
    if (stride == 0) {
        for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from, size);
    } else {
        for (int64_t i = 0; i < count; i++) memcpy(to + i * size, from + i * stride * size, size);
    }
}

/* Makes `count` items, `stride` items apart, contiguous. A stride of 0 repeats one item. */
static inline void copy_items(char *to, const char *from, int64_t stride, int64_t count,
                              int64_t size) {
    if (stride == 1) {
        copy_bytes(to, from, count * size);
        return;
    }
    switch (size) {
    case 1: copy_items_of(to, from, stride, count, 1); break;
    case 2: copy_items_of(to, from, stride, count, 2); break;
    case 4: copy_items_of(to, from, stride, count, 4); break;
    case 8: copy_items_of(to, from, stride, count, 8); break;
    default: copy_items_of(to, from, stride, count, 16);
    }
}

/* rows x cols items, with strides in items. */
typedef struct {
    int64_t rows, cols;
    int64_t from_row_stride, from_col_stride, to_row_stride;
} Plane;

__attribute__((visibility("hidden"))) void copy_plane(char *to, const char *from, Plane plane,
                                                      int64_t size);

#endif
