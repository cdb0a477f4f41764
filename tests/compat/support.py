"""Calls the AscendCL libraries in this process, through declarations read from their headers."""

import re
from contextlib import ExitStack, contextmanager
from functools import cache

import cffi
import numpy as np
import onnx
import pytest

from ge.compat.atc.cli import main
from ge.dtypes import from_numpy, to_numpy
from ge.rt import config
from tests.onnx.support import parse, weights
from tests.rt.support import ROOT, build_library

HEADERS = config.include_dir() / "acl"
_IN_ORDER = ("acl_base.h", "acl_rt.h", "acl_mdl.h", "acl_op.h", "acl_op_compiler.h", "acl.h")
DENSE = "g (float[n, 4] x) => (float[n, 3] y) { h = MatMul(x, w) y = Relu(h) }"
W = weights(4, 3)
HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
ANY_INDEX = 2**64 - 1


@cache
def declarations():
    text = "".join((HEADERS / name).read_text() for name in _IN_ORDER)
    text = re.sub(r"#ifdef __cplusplus.*?#endif|static const .*?;", "", text, flags=re.S)
    text = re.sub(r"^#(?!define \w+ \d+$).*", "", text, flags=re.M)
    return text.replace("ACL_FUNC_VISIBILITY", "")


@cache
def open_library():
    ffi = cffi.FFI()
    ffi.cdef(declarations())
    return ffi, ffi.dlopen(str(config.library_path().with_name("libacl_op_compiler.so")))


def build_runner(folder):
    """runner.c, which runs a model from C."""
    source = ROOT / "tests/compat/runner.c"
    return build_library(source, folder / "runner.so", "-pthread", *config.linker_flags())


def convert(folder, text, *flags, name="model"):
    """The path of the `.om` that atc makes of a model in ONNX's text form."""
    model = parse(text)
    if re.search(r"\bw\b", text):
        model.graph.initializer.append(onnx.numpy_helper.from_array(W, "w"))
    onnx.save(model, folder / f"{name}.onnx")
    files = f"--model={folder / name}.onnx", f"--output={folder / name}"
    assert main(["--framework=5", "--soc_version=Ascend310", *files, *flags]) == 0
    return folder / f"{name}.om"


def dense(x):
    return np.maximum(x @ W, 0)


class AclError(Exception):
    pass


@contextmanager
def fails_with(code, match):
    with pytest.raises(AclError, match=match) as caught:
        yield
    assert caught.value.args[0] == code


class Acl(ExitStack):
    """`acl.rtMalloc(...)` calls aclrtMalloc and raises on failure. What it makes, it gives back."""

    def __init__(self):
        super().__init__()
        self.ffi, self.lib = open_library()
        self.null = self.ffi.NULL

    def __getattr__(self, name):
        function = getattr(self.lib, f"acl{name}")
        gives_code = f"aclError acl{name}(" in declarations()

        def call(*args):
            result = function(*(self._argument(arg) for arg in args))
            if gives_code and result:
                raise AclError(result, self.ffi.string(self.lib.aclGetRecentErrMsg()).decode())
            return result

        return call

    def _argument(self, value):
        if isinstance(value, np.ndarray):
            return self.ffi.cast("void *", value.ctypes.data)
        if isinstance(value, str) or hasattr(type(value), "__fspath__"):
            return str(value).encode()
        return self.null if value is None else value

    def get(self, name, ctype, *before, after=()):
        """The result that a call writes through its pointer argument."""
        result = self.ffi.new(f"{ctype} *")
        getattr(self, name)(*before, result, *after)
        return result if ctype.startswith("aclmdl") else result[0]

    def own(self, name, release, *args):
        handle = self.get(name, "void *", after=args)
        self.callback(getattr(self, release), handle)
        return handle

    def stream(self):
        return self.own("rtCreateStream", "rtDestroyStream")

    def event(self):
        return self.own("rtCreateEvent", "rtDestroyEvent")

    def malloc(self, size):
        return self.ffi.cast("char *", self.own("rtMalloc", "rtFree", size, 0))

    def wrap(self, address, size):
        buffer = self.CreateDataBuffer(address, size)
        self.callback(self.DestroyDataBuffer, buffer)
        return buffer

    def buffer(self, content):
        """A data buffer of device memory, from a size or an array."""
        size = content if isinstance(content, int) else content.nbytes
        address = self.malloc(size)
        if not isinstance(content, int):
            self.rtMemcpy(address, size, np.ascontiguousarray(content), size, HOST_TO_DEVICE)
        return self.wrap(address, size)

    def read(self, buffer, shape, dtype=np.float32):
        array = np.empty(shape, dtype)
        address = self.GetDataBufferAddr(buffer)
        self.rtMemcpy(array, array.nbytes, address, array.nbytes, DEVICE_TO_HOST)
        return array

    def tensor(self, shape, dtype=np.float32, format=2):
        number = dtype if isinstance(dtype, int) else from_numpy(np.dtype(dtype))
        desc = self.CreateTensorDesc(number, len(shape), list(shape), format)
        self.callback(self.DestroyTensorDesc, desc)
        return desc

    def shape(self, desc):
        return [self.GetTensorDescDim(desc, i) for i in range(self.GetTensorDescNumDims(desc))]

    def dataset(self, *buffers):
        dataset = self.mdlCreateDataset()
        self.callback(self.mdlDestroyDataset, dataset)
        for buffer in buffers:
            self.mdlAddDatasetBuffer(dataset, buffer)
        return dataset

    def load(self, path):
        model = self.get("mdlLoadFromFile", "uint32_t", path)
        self.callback(self.mdlUnload, model)
        return model

    def describe(self, model):
        desc = self.mdlCreateDesc()
        self.callback(self.mdlDestroyDesc, desc)
        self.mdlGetDesc(desc, model)
        return desc

    def dims(self, name, desc, index):
        dims = self.get(name, "aclmdlIODims", desc, index)
        return list(dims.dims[0 : dims.dimCount])

    def result(self, outputs, index=0):
        """An output of a run, in the shape that its dataset gives."""
        desc = self.mdlGetDatasetTensorDesc(outputs, index)
        buffer = self.mdlGetDatasetBuffer(outputs, index)
        return self.read(buffer, self.shape(desc), to_numpy(self.GetTensorDescType(desc)))

    def shaped(self, *arrays):
        inputs = self.dataset(*map(self.buffer, arrays))
        for index, array in enumerate(arrays):
            self.mdlSetDatasetTensorDesc(inputs, self.tensor(array.shape, array.dtype), index)
        return inputs

    def run(self, model, *arrays, room=4096):
        outputs = self.dataset(self.buffer(room))
        self.mdlExecute(model, self.shaped(*arrays), outputs)
        return self.result(outputs)
