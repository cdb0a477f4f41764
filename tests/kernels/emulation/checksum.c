/* Prints the CRC-32C of standard input by both routes, and whether the CPU has the instruction. */
#include <stdio.h>

#include "crc32c.c"

int main(void) {
    static uint8_t data[1 << 20];
    size_t size = fread(data, 1, sizeof data, stdin);
    ge_crc32c_init();
    printf("%u %u %d\n", ge_crc32c(0, data, size), ge_crc32c_portable(0, data, size),
           cpu_has_crc());
}
