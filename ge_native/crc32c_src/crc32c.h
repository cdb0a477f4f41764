#ifndef GE_CRC32C_H
#define GE_CRC32C_H

#include <stddef.h>
#include <stdint.h>

/* Builds the tables. Call it once, before either function below. */
void ge_crc32c_init(void);

/* Extends `crc`, the CRC-32C of the bytes so far (0 for none), over `size` more bytes. */
uint32_t ge_crc32c(uint32_t crc, const uint8_t *data, size_t size);

/* The same, without the CPU's CRC instructions. */
uint32_t ge_crc32c_portable(uint32_t crc, const uint8_t *data, size_t size);

#endif
