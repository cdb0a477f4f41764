"""AscendCL over the CUDA driver, whose memory the host cannot touch.

The operator runs on AI CPU, so the mock serves as well as a card.
"""

import numpy as np

from tests.compat.support import Acl, convert
from tests.cuda.card import find_card
from tests.onnx.support import weights
from tests.rt.support import run_python


def run_each_gear(path):
    x = weights(3, 2, 2)
    with find_card().guarded(), Acl() as acl:
        acl.rtSetDevice(0)
        model, stream = acl.load(path), acl.stream()
        for batch, queue in (1, []), (3, [stream]), (1, [stream]), (3, []):
            inputs, outputs = acl.dataset(acl.buffer(x), acl.buffer(8)), acl.dataset(acl.buffer(12))
            acl.mdlSetDynamicBatchSize(model, inputs, 1, batch)
            (acl.mdlExecuteAsync if queue else acl.mdlExecute)(model, inputs, outputs, *queue)
            acl.rtSynchronizeStream(stream)
            np.testing.assert_allclose(acl.result(outputs), np.linalg.det(x[:batch]), 1e-5)
            print(batch)


def test_a_model_with_gears(tmp_path):
    flags = "--input_shape=x:-1,2,2", "--dynamic_batch_size=1,3"
    path = convert(tmp_path, "g (float[n, 2, 2] x) => (y) { y = Det(x) }", *flags)
    script = f"from tests.compat.test_cuda import run_each_gear; run_each_gear({str(path)!r})"
    assert run_python("-c", script, GE_DEVICE="cuda").split() == ["1", "3", "1", "3"]
