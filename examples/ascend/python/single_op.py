"""Multiplies two matrices by the op model of ../op_list.json: single_op.py OP_MODELS_FOLDER"""

import sys

import acl
import numpy as np
from common import Memory, check, device

FLOAT, ND = 0, 2

a = np.arange(6, dtype=np.float32).reshape(2, 3)
with device() as stack:
    check(acl.op.set_model_dir(sys.argv[1]))
    stream = check(acl.rt.create_stream())
    stack.callback(acl.rt.destroy_stream, stream)
    attr = acl.op.create_attr()
    stack.callback(acl.op.destroy_attr, attr)
    check(acl.op.set_attr_bool(attr, "transpose_x2", True))

    descs = [acl.create_tensor_desc(FLOAT, shape, ND) for shape in ([2, 3], [2, 3], [2, 2])]
    for desc in descs:
        stack.callback(acl.destroy_tensor_desc, desc)
    left, right, product = (Memory(stack, acl.get_tensor_desc_size(desc)) for desc in descs)
    left.write(a)
    right.write(a + 1)
    inputs, outputs = [left.buffer, right.buffer], [product.buffer]
    check(acl.op.execute_v2("MatMul", descs[:2], inputs, descs[2:], outputs, attr, stream))
    check(acl.rt.synchronize_stream(stream))
    print(product.read(2, 2).tolist())
