/* GE has no DVPP. This header is for programs that include it but call none of its functions. */
#ifndef GE_ACL_OPS_ACL_DVPP_H
#define GE_ACL_OPS_ACL_DVPP_H

#include "../acl.h"

#endif
