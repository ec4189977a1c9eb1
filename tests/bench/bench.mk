# SPDX-License-Identifier: MIT
# make bench: each program prints its own figures.

BENCHES := $(patsubst tests/bench/%.c,$(BUILD)/bench/%,$(wildcard tests/bench/*.c))

$(BENCHES): $(BUILD)/bench/%: $(BUILD)/obj/tests/bench/%.o $(CORE)
	@mkdir -p $(@D)
	$(CC) $(CFLAGS) $(SANITIZE_FLAGS) $(LDFLAGS) -o $@ $^ $(INIH) -pthread -ldl -lm

.PHONY: bench
bench: ## measure speed; needs no GPU
	@+$(SUBMAKE) all $(BENCHES) $(BUILD)/tests/actor sim
	@set -e; for bench in $(BENCHES); do $$bench; done
	@python3 -B tests/bench/start.py $(BUILD)
	@python3 -B tests/bench/report.py $(BUILD)
