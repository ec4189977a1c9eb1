# SPDX-License-Identifier: MIT
# The tests against software that others wrote: NVIDIA's libraries and headers, Python clients of
# the driver, other C libraries and another processor.

PYTHON ?= /usr/bin/python3

.PHONY: check-real
check-real: all sim ## download real CUDA software and test against it; needs no GPU
	@$(PYTHON) tests/real/software.py
	GQ_BUILD=$(abspath $(BUILD)) $(PYTHON) -m pytest -q -rs tests/real
