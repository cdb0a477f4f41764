#pragma once

// In float64, the difference between the mean of the squares and the square of the mean keeps all
// the digits of float32, until the mean is 10^4 times the deviation.
struct alignas(16) Sums {
    double plain, squares;

    DEVICE void operator+=(const Sums &other) { plain += other.plain, squares += other.squares; }
};
