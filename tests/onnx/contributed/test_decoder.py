"""A whole language model."""

import numpy as np
import pytest

import ge
from tests.onnx.contributed.decoder import decoder, feeds
from tests.onnx.support import assert_close, host_tasks, peer


@pytest.mark.parametrize("options", [{}, {"threads": 1}, {"disabled_passes": ["fuse_attention"]}])
def test_decoding_gives_what_the_whole_text_does(options):
    model, whole = decoder(), feeds(12, 0, batch=2)
    wanted, given, logits = peer(model)(whole), dict(whole), []
    with ge.compile(model, **options) as compiled:
        assert not host_tasks(compiled)
        for begin, end in (0, 5), (5, 6), (6, 7), (7, 12):
            given |= {"ids": whole["ids"][:, begin:end], "mask": whole["mask"][:, :end]}
            outputs = compiled.run(given)
            given |= {"keys": outputs["next_keys"], "values": outputs["next_values"]}
            logits.append(outputs["logits"])
    assert_close(outputs | {"logits": np.concatenate(logits, 1)}, wanted)
