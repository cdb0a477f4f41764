// A window that slides over an NHWC image. Pairs are height then width.
#pragma once

struct Window {
    i64 image[2], result[2], size[2], stride[2], dilation[2], before[2], after[2];
};

// Where the window lies for one pixel of the result.
struct Corner {
    int top, left;
    i64 first_pixel; // of its image

    Corner() = default;

    template <class Number> DEVICE Corner(const Window &w, Number pixel) {
        left = (int)take_digit(pixel, w.result[1]) * (int)w.stride[1] - (int)w.before[1];
        top = (int)take_digit(pixel, w.result[0]) * (int)w.stride[0] - (int)w.before[0];
        first_pixel = pixel * w.image[0] * w.image[1];
    }

    // The pixel under a cell of the window, or -1 in the padding.
    DEVICE i64 pixel(const Window &w, int i, int j) const {
        const int row = top + i * (int)w.dilation[0], column = left + j * (int)w.dilation[1];
        const bool inside =
            (unsigned)row < (unsigned)w.image[0] && (unsigned)column < (unsigned)w.image[1];
        return inside ? first_pixel + row * (int)w.image[1] + column : -1;
    }
};
