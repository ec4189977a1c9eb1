# SPDX-License-Identifier: MIT
"""Training on all GPUs that PyTorch finds, as the tutorials write it: alone, or under torchrun."""

import os

import torch

model = torch.nn.Linear(1024, 1024)
if "LOCAL_RANK" in os.environ:
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(model.cuda())
else:
    model = torch.nn.DataParallel(model).cuda()
model(torch.zeros(64, 1024, device="cuda")).sum().backward()
if "LOCAL_RANK" in os.environ:
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()

# A thread of the backward pass may still be freeing the graph. If it asks for the GIL while Python
# shuts down, PyTorch aborts, with or without the shim.
os._exit(0)
