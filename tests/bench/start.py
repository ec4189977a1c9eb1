# SPDX-License-Identifier: MIT
"""How long after there is room a waiting job's command runs, on the simulator."""

import random
import statistics
import time

from lab import G, Lab
from runs import hold, queue

RUNS = 21


def after_an_end(lab):
    holder = hold(lab, "--mem", "1G")
    return holder.finish


def after_a_free(lab):
    holder = lab.actor()
    pointer = holder.alloc(G)
    return lambda: holder.free(pointer)


def delay_ms(lab, occupy):
    make_room = occupy(lab)
    run = queue(lab, "--mem", "1G")
    time.sleep(random.uniform(0, 0.1))
    began = time.monotonic()
    make_room()
    run.receive()
    delay = time.monotonic() - began
    run.finish()
    return 1000 * delay


def main(build, driver):
    lab = Lab(build)
    print(f"From there being room to a waiting job's first output ({RUNS} runs):")
    try:
        for occupy in (after_an_end, after_a_free):
            delays = [delay_ms(lab, occupy) for _ in range(RUNS)]
            name = occupy.__name__.replace("_", " ")
            print(f"  {name}: median {statistics.median(delays):.0f} ms, most {max(delays):.0f} ms")
    finally:
        lab.close()
