# SPDX-License-Identifier: MIT
"""A JAX job."""

import ctypes
import sys

import steps

jax = steps.framework("jax")
jnp = steps.framework("jax.numpy")


def alloc(size):
    block = jnp.full(steps.size_parse(size), steps.MARK, dtype=jnp.uint8).block_until_ready()
    return steps.keep(block, int(block[-1]))


def info():
    """JAX has no call for this, so the driver is asked in the context that JAX uses."""
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    available, total = ctypes.c_size_t(), ctypes.c_size_t()
    cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    cuda.cuCtxSetCurrent(context)
    cuda.cuMemGetInfo_v2(ctypes.byref(available), ctypes.byref(total))
    return steps.info_format(available.value, total.value)


def work():
    gradient = jax.jit(jax.grad(lambda matrix: (matrix @ matrix).sum()))(jnp.ones((64, 64)))
    return "ok" if float(gradient[0, 0]) == 128 else f"the gradient is {gradient[0, 0]}"


def version():
    return f"JAX {jax.__version__}"


def is_out_of_memory(error):
    """The class of the error varies between releases."""
    return "RESOURCE_EXHAUSTED" in str(error)


if __name__ == "__main__":
    if jax.default_backend() != "gpu":
        sys.exit(f"{version()} finds no GPU")
    steps.serve((alloc, info, work, version), is_out_of_memory)
