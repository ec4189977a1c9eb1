# SPDX-License-Identifier: MIT
# The simulated driver and NVML. Like the real ones they carry no sanitizer, have the real sonames
# and bind their own symbols, so that the resolver never hands out a preloaded library's function.

SIM := $(addprefix $(BUILD)/sim/,libcuda.so.1 libcuda.so libnvidia-ml.so.1)
SIM_NVML_SOURCES := $(wildcard tests/sim/nvml*.c)
SIM_SHARED_SOURCES := tests/sim/state.c tests/sim/pid.c
SIM_CUDA_SOURCES := $(filter-out $(SIM_SHARED_SOURCES) $(SIM_NVML_SOURCES),$(wildcard tests/sim/*.c))

.PHONY: sim
sim: $(SIM) ## the simulated libcuda and NVML, for machines with no GPU

$(BUILD)/sim/libcuda.so.1: $(SIM_CUDA_SOURCES)
$(BUILD)/sim/libnvidia-ml.so.1: $(SIM_NVML_SOURCES)
$(BUILD)/sim/libcuda.so.1 $(BUILD)/sim/libnvidia-ml.so.1: $(SIM_SHARED_SOURCES) \
		$(wildcard tests/sim/*.h) tests/sim/sim.mk
	@mkdir -p $(@D)
	$(CC) $(BASE_CFLAGS) $(LDFLAGS) -fno-sanitize=all -fPIC -fvisibility=hidden -shared -o $@ \
		$(filter %.c,$^) -Wl,--as-needed -pthread -ldl \
		-Wl,-soname,$(@F),-Bsymbolic,-z,nodelete,--no-undefined

$(BUILD)/sim/libcuda.so: | $(BUILD)/sim/libcuda.so.1
	ln -sf libcuda.so.1 $@
