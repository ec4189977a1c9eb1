# SPDX-License-Identifier: MIT
# The Debian package under a real systemd, which is booted in namespaces, on the simulator.

.PHONY: check-system
check-system: ## install the package under a real systemd, in namespaces; needs root, and no GPU
	@tests/packages.sh install build check system
	@+$(SUBMAKE) sim $(BUILD)/tests/actor deb
	@/usr/bin/python3 -B tests/system/tree.py
	@GQ_BUILD=$(abspath $(BUILD)) GQ_PACKAGE=$(abspath $(DEB)) /usr/bin/python3 -m pytest -q \
		-rsfE -n 4 tests/system $(PYTEST_FLAGS)
