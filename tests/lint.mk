# SPDX-License-Identifier: MIT
# make lint: formatting, static checks and the man pages, on all that git knows or would add.

CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)
LINT_VENV := $(CACHE)/gpuquota-lint
RUFF_VERSION := 0.14.10
MYPY_VERSION := 1.14.1
# The analyzer's budget for each function. Its own default, 225000, takes eight times as long.
TIDY_NODES ?= 12000
sources = $(shell git ls-files --cached --others --exclude-standard $(1))

.PHONY: lint
lint: ## clang-format, clang-tidy, clang's warnings, ruff, mypy, shellcheck and the man pages
	@tests/packages.sh install build check lint
	@$(LINT_VENV)/bin/ruff --version 2>/dev/null | grep -q ' $(RUFF_VERSION)$$' || { \
		echo "Installing ruff $(RUFF_VERSION) into $(LINT_VENV)"; \
		/usr/bin/python3 -m venv $(LINT_VENV) && \
		$(LINT_VENV)/bin/pip install -q ruff==$(RUFF_VERSION); }
	@$(LINT_VENV)/bin/mypy --version 2>/dev/null | grep -q ' $(MYPY_VERSION) ' || { \
		echo "Installing mypy $(MYPY_VERSION) into $(LINT_VENV)"; \
		$(LINT_VENV)/bin/pip install -q mypy==$(MYPY_VERSION); }
	@/usr/bin/python3 tests/software.py headers
	@clang-format --dry-run --Werror $(call sources,'*.c' '*.h')
	@$(LINT_VENV)/bin/ruff check -q --no-cache . etc/notify/*
	@$(LINT_VENV)/bin/ruff format -q --no-cache --diff . etc/notify/*
	@$(LINT_VENV)/bin/mypy --strict --no-error-summary --cache-dir /dev/null \
		--scripts-are-modules etc/ipython* etc/notify/*
	@shellcheck $$(grep -lE '^(#!.*|# shellcheck shell=ba)sh$$' $(filter-out %.md,$(call sources)))
	@+$(SUBMAKE) CC=clang CFLAGS=-O0 WERROR=1 BUILD=$(BUILD)/clang all man
	@printf '%s\n' $(call sources,'*.c') | \
		xargs -P $$(nproc) -I{} clang-tidy --quiet {} -- $(BASE_CPPFLAGS) $(MODULE_CFLAGS) \
		-isystem $(CACHE)/gpuquota-real/headers/nvidia/cu13/include \
		-Xclang -analyzer-config -Xclang max-nodes=$(TIDY_NODES) 2>/dev/null
	@echo "lint: clean"
