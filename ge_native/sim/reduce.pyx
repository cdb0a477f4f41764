# cython: cdivision=True
"""The arithmetic of rtReduceAsync.

Elements pass through a double. It holds the sum of two integers exactly, and is wide enough that
rounding a sum of two floats twice gives the same as rounding it once.
"""

from libc.math cimport INFINITY, NAN, fabs, frexp, isnan, ldexp, rint, signbit
from libc.stdint cimport int64_t, uint8_t, uint64_t
from libc.string cimport memcpy, memmove

from ge_native.sim cimport codes
from ge_native.sim.core cimport fail

cdef extern from "runtime/mem.h":
    enum:
        ADD "RT_MEMCPY_SDMA_AUTOMATIC_ADD"
        MAX "RT_MEMCPY_SDMA_AUTOMATIC_MAX"
        EQUAL "RT_MEMCPY_SDMA_AUTOMATIC_EQUAL"
        RT_DATA_TYPE_FP32
        RT_DATA_TYPE_FP16
        RT_DATA_TYPE_BFP16
        RT_DATA_TYPE_INT4
        RT_DATA_TYPE_INT8
        RT_DATA_TYPE_INT16
        RT_DATA_TYPE_INT32
        RT_DATA_TYPE_UINT8
        RT_DATA_TYPE_UINT16
        RT_DATA_TYPE_UINT32

cdef struct Format:
    int bits  # 0 for an unknown type
    int fraction_bits  # 0 for an integer
    bint is_signed


cdef Format format_of(uint32_t data_type) noexcept nogil:
    if data_type == RT_DATA_TYPE_FP32:
        return Format(32, 23, True)
    if data_type == RT_DATA_TYPE_FP16:
        return Format(16, 10, True)
    if data_type == RT_DATA_TYPE_BFP16:
        return Format(16, 7, True)
    if data_type == RT_DATA_TYPE_INT4:
        return Format(4, 0, True)
    if data_type == RT_DATA_TYPE_INT8 or data_type == RT_DATA_TYPE_UINT8:
        return Format(8, 0, data_type == RT_DATA_TYPE_INT8)
    if data_type == RT_DATA_TYPE_INT16 or data_type == RT_DATA_TYPE_UINT16:
        return Format(16, 0, data_type == RT_DATA_TYPE_INT16)
    if data_type == RT_DATA_TYPE_INT32 or data_type == RT_DATA_TYPE_UINT32:
        return Format(32, 0, data_type == RT_DATA_TYPE_INT32)
    return Format(0, 0, False)


cdef rtError_t check_reduction(uint32_t kind, uint32_t data_type, size_t size) noexcept nogil:
    cdef int bits = format_of(data_type).bits
    if not ADD <= kind <= EQUAL:
        return fail(codes.PARAM_INVALID, "there is no reduction of kind %u", kind)
    if not bits:
        return fail(codes.PARAM_INVALID, "data type %u cannot be reduced", data_type)
    if size * 8 % bits:
        return fail(codes.PARAM_INVALID, "%lu bytes are not whole %d-bit elements", size, bits)
    return 0


cdef double decode(uint64_t bits, Format format) noexcept nogil:
    cdef uint64_t sign = <uint64_t>1 << (format.bits - 1)
    if not format.fraction_bits:
        return <int64_t>(bits ^ sign) - <int64_t>sign if format.is_signed else <int64_t>bits
    cdef uint64_t one = <uint64_t>1 << format.fraction_bits
    cdef int top_exponent = sign // one - 1
    cdef int exponent = bits % sign // one
    cdef double value
    if exponent == top_exponent:
        value = NAN if bits % one else INFINITY
    else:
        value = ldexp(
            bits % one + (one if exponent else 0),
            max(exponent, 1) - top_exponent // 2 - format.fraction_bits
        )
    return -value if bits & sign else value


cdef uint64_t encode(double value, Format format) noexcept nogil:
    cdef uint64_t sign = <uint64_t>1 << (format.bits - 1)
    if not format.fraction_bits:
        return <uint64_t><int64_t>value % (2 * sign)
    cdef uint64_t one = <uint64_t>1 << format.fraction_bits
    cdef uint64_t infinity = sign - one
    cdef int bias = (sign // one - 1) // 2
    cdef uint64_t magnitude = infinity
    cdef int exponent
    if isnan(value):
        return infinity + one // 2
    if fabs(value) != INFINITY:
        frexp(value, &exponent)
        exponent = max(exponent - 1, 1 - bias) if value else 1 - bias
        # The leading bit of the significand, and a carry from rounding it, go into the exponent.
        magnitude = <uint64_t>rint(ldexp(fabs(value), format.fraction_bits - exponent))
        magnitude = min(magnitude + (exponent + bias - 1) * one, infinity)
    return magnitude | (sign if signbit(value) else 0)


cdef uint64_t combine(uint64_t left, uint64_t right, uint32_t kind, Format format) noexcept nogil:
    cdef double a = decode(left, format)
    cdef double b = decode(right, format)
    if kind == ADD:
        return encode(a + b, format)
    return left if isnan(a) or (a >= b if kind == MAX else a <= b) else right


cdef void reduce(const Transfer *transfer) noexcept nogil:
    cdef Format format = format_of(transfer.data_type)
    cdef uint32_t kind = transfer.operation
    cdef size_t width = max(format.bits // 8, 1)
    cdef uint8_t *target = <uint8_t *>transfer.target
    cdef const uint8_t *source = <const uint8_t *>transfer.source
    cdef uint64_t left = 0
    cdef uint64_t right = 0
    cdef size_t index
    if kind == EQUAL:
        memmove(target, source, transfer.size)
        return
    for index in range(transfer.size // width):
        memcpy(&left, target + index * width, width)
        memcpy(&right, source + index * width, width)
        if format.bits == 4:
            left = (
                combine(left & 15, right & 15, kind, format)
                | combine(left >> 4, right >> 4, kind, format) << 4
            )
        else:
            left = combine(left, right, kind, format)
        memcpy(target + index * width, &left, width)
