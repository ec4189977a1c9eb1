# SPDX-License-Identifier: MIT
# The demo. It builds in a second make, which starts only once the packages are there.

.PHONY: demo
demo: ## two jobs share a quota, on a real GPU or on the simulator; installs what it needs
	@CC='$(CC)' PKG_CONFIG='$(PKG_CONFIG)' tests/packages.sh install build demo
	@$(MAKE) -s --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$$(nproc)) \
		$(PROGRAMS) $(GPU_JOB) sim
	@tests/demo/demo.sh $(BUILD)
