# SPDX-License-Identifier: MIT
# make soak: a storm of faults on a simulated server. soak.py describes it.

$(BUILD)/tests/clock.so: tests/soak/clock.c
	@mkdir -p $(@D)
	$(CC) $(BASE_CFLAGS) $(LDFLAGS) -fPIC -shared -o $@ $< -ldl

.PHONY: soak
soak: ## 64 processes under a storm of faults, for SOAK_SECONDS (30), from SOAK_SEED; needs root
	@tests/packages.sh install build check
	@+$(SUBMAKE) all sim $(BUILD)/tests/actor $(BUILD)/tests/clock.so
	@GQ_BUILD=$(abspath $(BUILD)) PYTHONPATH=tests/e2e $(PYTHON) -B -m pytest -qs -rs --tb=short \
		-W ignore::pytest.PytestAssertRewriteWarning tests/soak/soak.py
