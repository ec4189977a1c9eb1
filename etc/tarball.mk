# SPDX-License-Identifier: MIT
# make dist. The compiler, the C library and the kernel's headers are as old as those of Enterprise
# Linux 8, so this is also the check that the source builds there.

TARBALL := $(BUILD)/gpuquota-$(VERSION).tar.gz

.PHONY: dist
dist: ## download an old toolchain, then build a tarball that runs from any folder, without root
	@tests/packages.sh install build dist
	@/usr/bin/python3 -B tests/software.py dist
	@+MAKE='$(MAKE) $(if $(findstring -j,$(MAKEFLAGS)),,-j$(shell nproc))' \
		etc/tarball.sh $(TARBALL) $(abspath $(BUILD))/dist
	@echo "The tarball is $(TARBALL)"
