/* CRC-32C. Polynomials are bit-reflected: the top bit of a word is the coefficient of x^0. */
#include "crc32c.h"

#include <string.h>

#if defined(__x86_64__)
#include <nmmintrin.h>
#define HARDWARE __attribute__((target("sse4.2")))
HARDWARE static inline uint64_t step(uint64_t crc, uint64_t word) {
    return _mm_crc32_u64(crc, word);
}
static int cpu_has_crc(void) { return __builtin_cpu_supports("sse4.2"); }
#elif defined(__aarch64__)
#include <sys/auxv.h>
#define HARDWARE
static inline uint64_t step(uint64_t crc, uint64_t word) {
    /* Assembly, because gcc and clang spell the intrinsic's target attribute differently. */
    __asm__(".arch_extension crc\n\tcrc32cx %w0, %w0, %x1" : "+r"(crc) : "r"(word));
    return crc;
}
static int cpu_has_crc(void) { return (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0; }
#endif

#define POLYNOMIAL 0x82F63B78U
#define ONE 0x80000000U
/* The instruction has a latency of three cycles, so three lanes of this size run at once. */
#define LANE 32768

static uint32_t slices[8][256];
static uint32_t lane_shift; /* x^(8 LANE) */

static uint32_t times_x(uint32_t a) { return (a >> 1) ^ (a & 1 ? POLYNOMIAL : 0); }

static uint64_t load_word(const uint8_t *data) {
    uint64_t word;
    memcpy(&word, data, sizeof word);
    return word;
}

void ge_crc32c_init(void) {
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int slice = 0; slice < 8; slice++) {
            for (int bit = 0; bit < 8; bit++) crc = times_x(crc);
            slices[slice][byte] = crc;
        }
    }
    lane_shift = ONE;
    for (int i = 0; i < LANE; i++) lane_shift = (lane_shift >> 8) ^ slices[0][lane_shift & 255];
}

uint32_t ge_crc32c_portable(uint32_t crc, const uint8_t *data, size_t size) {
    crc = ~crc;
    for (; size >= 8; data += 8, size -= 8) {
        uint64_t word = load_word(data) ^ crc;
        crc = 0;
        for (int i = 0; i < 8; i++) crc ^= slices[7 - i][(word >> 8 * i) & 255];
    }
    for (; size; data++, size--) crc = (crc >> 8) ^ slices[0][(crc ^ *data) & 255];
    return ~crc;
}

#ifdef HARDWARE
static uint32_t multiply(uint32_t a, uint32_t b) {
    uint32_t product = 0;
    for (uint32_t term = ONE; term; term >>= 1, b = times_x(b)) {
        if (a & term) product ^= b;
    }
    return product;
}

HARDWARE static uint32_t crc32c_hardware(uint32_t crc, const uint8_t *data, size_t size) {
    uint64_t first = ~crc;
    for (; size >= 3 * LANE; data += 3 * LANE, size -= 3 * LANE) {
        uint64_t second = 0, third = 0;
        for (size_t i = 0; i < LANE; i += 8) {
            first = step(first, load_word(data + i));
            second = step(second, load_word(data + LANE + i));
            third = step(third, load_word(data + 2 * LANE + i));
        }
        first = multiply((uint32_t)first, lane_shift) ^ second;
        first = multiply((uint32_t)first, lane_shift) ^ third;
    }
    for (; size >= 8; data += 8, size -= 8) first = step(first, load_word(data));
    return ge_crc32c_portable(~(uint32_t)first, data, size);
}
#endif

uint32_t ge_crc32c(uint32_t crc, const uint8_t *data, size_t size) {
#ifdef HARDWARE
    if (cpu_has_crc()) return crc32c_hardware(crc, data, size);
#endif
    return ge_crc32c_portable(crc, data, size);
}
