/* What libacl_op_compiler.so calls in libascendcl.so. It is private to the two. */
#ifndef GE_ACL_OPS_H
#define GE_ACL_OPS_H

#include "acl/acl_op.h"
#include "bridge.h"

/* `caller` is the exported function that messages name. */
ACL_FUNC_VISIBILITY aclError geAclCompileOp(const char *caller, const geAclOpCall *call);
ACL_FUNC_VISIBILITY aclError geAclRunOp(const char *caller, const geAclOpCall *call);

/* The interface passes the same arrays with and without const, which C does not convert. */
static inline geAclOperands operands(int count, const void *descs, const void *buffers) {
    return (geAclOperands){count, descs, buffers};
}

#endif
