# SPDX-License-Identifier: MIT
"""A PyTorch program that reads steps from its input and answers them as job.c does."""

import sys

try:
    import torch
except ImportError as error:
    sys.exit(f"PyTorch is not installed for {sys.executable} ({error})")

blocks = []


def alloc(size):
    """`size` is in MiB, written as 128M. The block is written to and read back."""
    block = torch.full((int(size.rstrip("M")) << 20,), 7, dtype=torch.uint8, device="cuda")
    blocks.append(block)
    return "ok" if block[-1].item() == 7 else "wrong contents"


def free():
    blocks.pop()
    return "ok"


def info():
    available, total = torch.cuda.mem_get_info()
    return f"{available >> 20} MiB free of {total >> 20} MiB"


def train():
    """Fits a linear map, which takes cuBLAS and the thread of the backward pass."""
    torch.manual_seed(0)
    inputs = torch.randn(1024, 64, device="cuda")
    wanted = inputs @ torch.randn(64, 8, device="cuda")
    weights = torch.zeros(64, 8, device="cuda", requires_grad=True)
    for _ in range(50):
        loss = (inputs @ weights - wanted).square().mean()
        (gradient,) = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            weights -= 2 * gradient
    return "ok" if loss.item() < 0.01 else f"the loss stayed at {loss.item()}"


def version():
    return f"PyTorch {torch.__version__} for CUDA {torch.version.cuda}"


STEPS = {step.__name__: step for step in (alloc, free, info, train, version)}


def main():
    if not torch.cuda.is_available():
        sys.exit(f"{version()} finds no GPU")
    # The kernel that fills a block is loaded on first use, which would show as growth.
    alloc("2M")
    free()
    for word in map(str.strip, sys.stdin):
        name, *arguments = word.split("=")
        try:
            answer = STEPS[name](*arguments)
        except torch.cuda.OutOfMemoryError:
            answer = "torch.cuda.OutOfMemoryError"
        # A refusal empties the cache too, which must not show as a change in what is held.
        torch.cuda.empty_cache()
        print(f"{word}: {answer}", flush=True)


if __name__ == "__main__":
    main()
