/* Element types. */
#include <math.h>

#include "core.h"

size_t aclDataTypeSize(aclDataType type) {
    switch (type) {
    case ACL_INT8:
    case ACL_UINT8:
    case ACL_BOOL:
        return 1;
    case ACL_FLOAT16:
    case ACL_BF16:
    case ACL_INT16:
    case ACL_UINT16:
        return 2;
    case ACL_FLOAT:
    case ACL_INT32:
    case ACL_UINT32:
    case ACL_COMPLEX32:
        return 4;
    case ACL_DOUBLE:
    case ACL_INT64:
    case ACL_UINT64:
    case ACL_COMPLEX64:
        return 8;
    case ACL_COMPLEX128:
        return 16;
    default:
        return 0;
    }
}

enum { SIGN = 0x8000, INFINITE = 0x7C00, QUIET_NAN = 0x7E00, FRACTION_BITS = 10, ONE = 0x400 };

float aclFloat16ToFloat(aclFloat16 value) {
    int exponent = (value & INFINITE) >> FRACTION_BITS, fraction = value % ONE;
    float magnitude = (value & INFINITE) == INFINITE ? (fraction ? NAN : INFINITY)
                      : exponent                     ? ldexpf(ONE + fraction, exponent - 25)
                                                     : ldexpf(fraction, -24);
    return value & SIGN ? -magnitude : magnitude;
}

/* To nearest, ties to even. A fraction that rounds up to 2 carries into the exponent. */
aclFloat16 aclFloatToFloat16(float value) {
    int sign = signbit(value) ? SIGN : 0;
    float magnitude = fabsf(value);
    if (isnan(value) || magnitude >= 65520.0f) {
        return sign | (isnan(value) ? QUIET_NAN : INFINITE);
    }
    int exponent = magnitude < 0x1p-14f ? -14 : ilogbf(magnitude);
    float scaled = ldexpf(magnitude, FRACTION_BITS - exponent);
    int whole = (int)scaled;
    float rest = scaled - whole;
    whole += rest > 0.5f || (rest == 0.5f && whole % 2);
    return sign | ((exponent + 14) * ONE + whole);
}
