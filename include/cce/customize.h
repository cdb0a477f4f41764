/* The tensor description that a CUSTOMIZED kernel receives. */
#ifndef GE_CCE_CUSTOMIZE_H
#define GE_CCE_CUSTOMIZE_H

#include <stdint.h>

/* GE stores its own format and data type numbers in these. */
typedef int32_t opTensorFormat_t;
typedef int32_t opDataType_t;

typedef struct tagCcAICPUTensor {
    opTensorFormat_t format;
    opDataType_t data_type;
    int32_t dim_cnt;
    int32_t mm;
    int32_t dim[8];
} opTensor_t;

#endif
