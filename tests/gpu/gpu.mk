# SPDX-License-Identifier: MIT
# The tests for a real card, and the folder that carries them to another machine.

# The one on PATH, since PyTorch usually lives in a virtual environment.
GPU_PYTHON ?= python3

GPU_JOB := $(BUILD)/gpu-job
GPU_TEST_PROGRAMS := $(PROGRAMS) $(GPU_JOB) sim

$(GPU_JOB): $(call objects,tests/gpu/job.c) $(CORE)
	$(CC) $(BASE_CFLAGS) $(SANITIZE_FLAGS) $(LDFLAGS) -o $@ $^ -ldl

.PHONY: check-gpu gpu-bundle
check-gpu: all $(GPU_JOB) ## test with PyTorch and the driver API on a real GPU; skips without one
	@$(GPU_PYTHON) -B tests/gpu/check.py $(BUILD)

# The bundle's tool and daemon find their libraries by themselves: LD_LIBRARY_PATH would force them
# on PyTorch too. It takes the old tag, DT_RPATH, to cover what those libraries need in turn.
GPU_BUNDLE_LDFLAGS := -Wl,--disable-new-dtags,-rpath,\$$$$ORIGIN/lib
GPU_BUNDLE_LINKED := $(addprefix $(BUILD)/gpu-bundle-build/,gpuquota gpuquotad)

gpu-bundle: $(SHIM) $(GPU_JOB) ## pack check-gpu into a folder that runs on another machine
	$(if $(SANITIZE),$(error a bundle cannot be built with SANITIZE))
	@$(MAKE) -s --no-print-directory BUILD=$(BUILD)/gpu-bundle-build \
		LDFLAGS='$(LDFLAGS) $(GPU_BUNDLE_LDFLAGS)' $(GPU_BUNDLE_LINKED)
	@tests/gpu/bundle.sh $(BUILD)/gpu-bundle $^ $(GPU_BUNDLE_LINKED)
