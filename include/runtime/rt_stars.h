/* Lets programs include this name. GE has none of the vendor's declarations from it. */
#ifndef GE_RUNTIME_RT_STARS_H
#define GE_RUNTIME_RT_STARS_H

#include "base.h"

#endif
