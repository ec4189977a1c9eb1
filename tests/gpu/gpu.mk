# SPDX-License-Identifier: MIT
# The tests for a real card, and the folder that carries them to another machine.

# The one on PATH, since the frameworks usually live in a virtual environment.
GPU_PYTHON ?= python3
NVCC ?= nvcc
NVCCFLAGS ?= -O2 -arch=all-major

GPU_JOB := $(BUILD)/gpu-job
GPU_CONFORMANCE := $(BUILD)/gpu-conformance
# Without a redirection, the make 4.2 of Rocky 8 would look for a program named "command".
GPU_RUNTIME_JOB := $(if $(shell command -v $(NVCC) 2>/dev/null),$(BUILD)/gpu-runtime-job)
GPU_TEST_PROGRAMS := $(PROGRAMS) $(GPU_JOB) $(GPU_CONFORMANCE) sim

$(GPU_JOB): $(call objects,tests/gpu/job.c)
$(GPU_CONFORMANCE): $(call objects,tests/gpu/conformance/*.c)
$(GPU_JOB) $(GPU_CONFORMANCE): $(call objects,tests/gpu/driver.c tests/gpu/kernel.c) $(CORE)
	$(CC) $(BASE_CFLAGS) $(SANITIZE_FLAGS) $(LDFLAGS) -o $@ $(filter %.o,$^) $(CORE) -pthread -ldl

$(BUILD)/gpu-runtime-job: tests/gpu/runtime_job.cu
	@mkdir -p $(@D)
	$(NVCC) $(NVCCFLAGS) -Xcompiler -static-libstdc++,-static-libgcc -o $@ $<

# A report names the commit that it tested, since the version alone seldom changes.
$(BUILD)/revision:
	@mkdir -p $(@D)
	@git describe --always --dirty >$@ 2>/dev/null || echo 'no known commit' >$@

.PHONY: check-gpu gpu-bundle $(BUILD)/revision
check-gpu: $(GPU_TEST_PROGRAMS) $(GPU_RUNTIME_JOB) $(BUILD)/revision ## test on a real GPU; skips without one
	@$(GPU_PYTHON) -B tests/gpu/check.py $(BUILD) --skip-without-gpu \
		--report $(BUILD)/gpuquota-report.txt $(GPU_FLAGS)

# The bundle's tool and daemon find their libraries by themselves: LD_LIBRARY_PATH would force them
# on PyTorch too. It takes the old tag, DT_RPATH, to cover what those libraries need in turn.
GPU_BUNDLE_LDFLAGS := -Wl,--disable-new-dtags,-rpath,\$$$$ORIGIN/lib
GPU_BUNDLE_LINKED := $(addprefix $(BUILD)/gpu-bundle-build/,gpuquota gpuquotad)
GPU_BUNDLE_COPIED := $(SHIM) $(GPU_JOB) $(GPU_CONFORMANCE) $(GPU_RUNTIME_JOB)

gpu-bundle: $(PROGRAMS) $(GPU_BUNDLE_COPIED) $(BUILD)/revision sim ## pack check-gpu into a folder that runs on another machine
	$(if $(SANITIZE),$(error a bundle cannot be built with SANITIZE))
	@mkdir -p $(BUILD)/gpu-bundle-build && cp -au $(BUILD)/obj $(BUILD)/gpu-bundle-build
	@$(MAKE) -s --no-print-directory BUILD=$(BUILD)/gpu-bundle-build \
		LDFLAGS='$(LDFLAGS) $(GPU_BUNDLE_LDFLAGS)' $(GPU_BUNDLE_LINKED)
	@tests/gpu/bundle.sh $(BUILD)/gpu-bundle $(BUILD)/sim $(GPU_BUNDLE_COPIED) $(GPU_BUNDLE_LINKED)
	@cp $(BUILD)/revision $(BUILD)/gpu-bundle
