# SPDX-License-Identifier: MIT
# The tests against software that others wrote: NVIDIA's libraries and headers, Python clients of
# the driver, other C libraries, the newest SQLite and another processor.

.PHONY: check-real
check-real: ## download real CUDA software and test against it; needs no GPU
	@tests/packages.sh install build check real
	@+$(SUBMAKE) all portable test-programs $(GPU_JOB)
	@+$(SUBMAKE) deb dist
	@/usr/bin/python3 tests/software.py real
	@GQ_BUILD=$(abspath $(BUILD)) /usr/bin/python3 -m pytest -q -rs tests/real
