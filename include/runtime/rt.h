/* The whole rt* runtime interface, except the error numbers of rt_error_codes.h. */
#ifndef GE_RUNTIME_RT_H
#define GE_RUNTIME_RT_H

#include "base.h"
#include "config.h"
#include "context.h"
#include "dev.h"
#include "dvfsprofile.h"
#include "event.h"
#include "kernel.h"
#include "mem.h"
#include "rt_dfx.h"
#include "rt_ffts.h"
#include "rt_ffts_plus.h"
#include "rt_model.h"
#include "rt_stars.h"
#include "stream.h"

#endif
