/* Lets programs include this name. GE has none of the vendor's declarations from it. */
#ifndef GE_RUNTIME_RT_FFTS_PLUS_H
#define GE_RUNTIME_RT_FFTS_PLUS_H

#include "base.h"

#endif
