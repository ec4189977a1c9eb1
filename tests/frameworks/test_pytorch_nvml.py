# SPDX-License-Identifier: MIT
"""Importing PyTorch is enough for NVML to show the limit."""

import json

from machines import G
from stand_ins import CONTEXT


def test_nvml_agrees_with_pytorch(machine, torch):
    ended = torch.run(machine("pytorch", "user_mem = 3G"), "sizes.py")
    assert ended.status == 0, ended.stderr
    later = [2 * G - CONTEXT, 3 * G]
    assert json.loads(ended.stdout) == {"before": [3 * G, 3 * G], "after": later, "cuda": later}
