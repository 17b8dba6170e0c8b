"""Stands for a library such as PyTorch, which keeps arrays on the stand-in driver's first device."""

import ctypes
import os
from ctypes import POINTER, byref, c_char_p, c_int32, c_int64, c_size_t, c_uint8, c_uint16, c_uint64, c_void_p

import numpy as np

cuda = ctypes.CDLL(os.path.join(os.environ["STAND_IN"], "libcuda.so"))
api = ctypes.pythonapi
api.PyCapsule_New.restype = ctypes.py_object
api.PyCapsule_GetPointer.restype = c_void_p
DESTRUCTOR = ctypes.CFUNCTYPE(None, c_void_p)
NAME = c_char_p(b"dltensor")


class Managed(ctypes.Structure):
    _fields_ = (
        ("data", c_uint64),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
        ("context", c_void_p),
        ("deleter", c_void_p),
    )


def call(name, *arguments):
    assert getattr(cuda, name)(*arguments) == 0, name


def made(name, *arguments):
    handle = c_uint64()
    call(name, byref(handle), *arguments)
    return handle


call("cuInit", 0)
CONTEXT = made("cuDevicePrimaryCtxRetain", 0)


def with_context(function):
    def wrapped(*arguments, **keywords):
        call("cuCtxPushCurrent_v2", CONTEXT)
        result = function(*arguments, **keywords)
        made("cuCtxPopCurrent_v2")
        return result

    return wrapped


class CudaArray:
    """Floats whose upload is still queued on the default stream, so that they are NaNs until a wait."""

    @with_context
    def __init__(self, x, strides=None, offset=0):
        size = c_size_t(x.nbytes)
        memory, pinned = made("cuMemAlloc_v2", size), made("cuMemHostAlloc", size, 0)
        ctypes.memmove(pinned.value, x.ctypes.data, x.nbytes)
        call("cuMemcpyHtoDAsync_v2", memory, pinned, size, None)
        shape, strides = (axes and (c_int64 * x.ndim)(*axes) for axes in (x.shape, strides))
        self.managed = Managed(memory.value, (2, 0), x.ndim, 2, 8 * x.itemsize, 1, shape, strides, offset)
        self.stream, self.live_capsules = None, 0

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        def destroy(_):
            self.live_capsules -= 1

        self.stream, self.destructor = stream, DESTRUCTOR(destroy)
        self.live_capsules += 1
        return api.PyCapsule_New(byref(self.managed), NAME, self.destructor)


@with_context
def read_capsule(capsule, dtype):
    managed = Managed.from_address(api.PyCapsule_GetPointer(ctypes.py_object(capsule), NAME))
    x = np.empty(managed.shape[: managed.ndim], dtype)
    assert (*managed.device, managed.bits) == (2, 0, 8 * x.itemsize)
    pinned, event = made("cuMemHostAlloc", c_size_t(x.nbytes), 0), made("cuEventCreate", 2)
    call("cuMemcpyDtoHAsync_v2", pinned, c_uint64(managed.data), c_size_t(x.nbytes), None)
    call("cuEventRecord", event, None)
    assert 0 in (cuda.cuEventQuery(event), cuda.cuEventQuery(event))
    ctypes.memmove(x.ctypes.data, pinned.value, x.nbytes)
    return x
