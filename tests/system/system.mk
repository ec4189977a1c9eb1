# SPDX-License-Identifier: MIT
# The Debian package under a real systemd, which is booted in namespaces, on the simulator.

DEB_13 := $(BUILD)/debian13/$(notdir $(DEB))

.PHONY: check-system check-hosts deb-13
check-system: MARKS := not hosts
check-system: ## install the package on Debian 12 and 13, booted in namespaces; needs root, and no GPU
check-hosts: MARKS := hosts
check-hosts: ## the slow tests of that kind, with more of other people's software
check-system check-hosts:
	@tests/packages.sh install build check system
	@/usr/bin/python3 -B tests/system/tree.py
	@+$(SUBMAKE) sim $(BUILD)/tests/actor deb deb-13
	@GQ_BUILD=$(abspath $(BUILD)) GQ_PACKAGE=$(abspath $(DEB)) GQ_PACKAGE_13=$(abspath $(DEB_13)) \
		/usr/bin/python3 -m pytest -q -rsfE -n 4 -m '$(MARKS)' tests/system $(PYTEST_FLAGS)

.PHONY: check-slurm-v2
check-slurm-v2: ## the tests of Slurm 24.11 and 26.05 on cgroup v2, under QEMU; needs root and x86-64
	@tests/packages.sh install build check system guest
	@+$(SUBMAKE) sim $(BUILD)/tests/actor deb
	@GQ_BUILD=$(abspath $(BUILD)) GQ_PACKAGE_13=$(abspath $(DEB)) GQ_PACKAGE_14=$(abspath $(DEB)) \
		/usr/bin/python3 -B tests/system/guest.py /usr/bin/python3 -m pytest -v -rsfE \
		tests/system/test_slurm.py $(PYTEST_FLAGS)

# The tree of Debian 13 sees only the source folder, so the build folder must be inside that.
deb-13:
	$(if $(filter $(CURDIR)/%,$(abspath $(BUILD))),,$(error BUILD must be inside $(CURDIR)))
	@/usr/bin/python3 -B tests/system/tree.py 13 env -u MAKEFLAGS -u MAKELEVEL \
		make -s deb BUILD=$(BUILD)/debian13 WERROR=$(WERROR)
