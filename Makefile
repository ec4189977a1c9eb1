# SPDX-License-Identifier: MIT
#
#   make              build/libgpuquota.so, build/gpuquota and build/gpuquotad; installs nothing
#   make demo         two jobs share a quota, on a real GPU or on the simulator
#   make check        the tests that need no GPU and no download
#   make install      into PREFIX, by default /usr/local; etc/install.mk lists the variables
#   make help         the rest
#
# CC, CFLAGS, CPPFLAGS and LDFLAGS are honoured. BUILD names the output folder, WERROR=1 turns
# warnings into errors, and SANITIZE is a list for -fsanitize=. PORTABLE=1 also builds the shim
# that loads under glibc 2.17 and later, and installs that one. PROGRAM_LDFLAGS is for the tool and
# the daemon, and not for the shim.

VERSION := 0.2.0
BUILD ?= build
CFLAGS ?= -O2 -g
PKG_CONFIG ?= pkg-config

WARNINGS := -Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wwrite-strings -Wstrict-prototypes \
	-Wmissing-prototypes -Wno-unused-parameter $(if $(WERROR),-Werror)
SANITIZE_FLAGS := $(if $(SANITIZE),-fsanitize=$(SANITIZE) -fno-sanitize-recover=all \
	-fno-omit-frame-pointer)
BASE_CPPFLAGS := -std=gnu11 -I. -D_GNU_SOURCE -DGQ_VERSION='"$(VERSION)"'
BASE_CFLAGS = $(BASE_CPPFLAGS) $(WARNINGS) $(CPPFLAGS) $(CFLAGS)

# Hardening comes before the user's flags, so theirs win. FORTIFY needs an optimiser, hides calls
# from the sanitizers, and may have been chosen already by the user or the distribution.
PREDEFINED := $(filter __OPTIMIZE__ _FORTIFY_SOURCE __x86_64__, \
	$(shell $(CC) $(CPPFLAGS) $(CFLAGS) -dM -E -x c /dev/null 2>/dev/null))
X86_64 := $(filter __x86_64__,$(PREDEFINED))
accepted = $(shell $(CC) -Werror $(1) -S -o /dev/null -x c /dev/null 2>/dev/null && echo $(1))
HARDEN_CFLAGS := -fstack-protector-strong $(call accepted,-fstack-clash-protection) \
	$(call accepted,$(if $(X86_64),-fcf-protection,-mbranch-protection=standard)) \
	$(if $(SANITIZE)$(filter _FORTIFY_SOURCE,$(PREDEFINED)),, \
		$(if $(filter __OPTIMIZE__,$(PREDEFINED)),-D_FORTIFY_SOURCE=2))
HARDEN_LDFLAGS := -Wl,-z,relro,-z,now,-z,noexecstack
LINK_FLAGS = $(HARDEN_LDFLAGS) $(CFLAGS) $(SANITIZE_FLAGS) $(LDFLAGS)

# libraries: the pkg-config modules $(1), and libc's own parts, which old releases keep apart.
libraries = $(shell $(PKG_CONFIG) --libs $(1)) -Wl,--as-needed -pthread -ldl
objects = $(patsubst %,$(BUILD)/obj/%.o,$(basename $(wildcard $(1))))

SHIM := $(BUILD)/libgpuquota.so
PROGRAMS := $(SHIM) $(BUILD)/gpuquota $(BUILD)/gpuquotad
CORE := $(BUILD)/obj/core.a

.PHONY: all clean help man prerequisites
.DELETE_ON_ERROR:

all: $(PROGRAMS)

$(CORE): $(call objects,core/*/*.c)
	@rm -f $@
	$(AR) qcs $@ $^

# The shim is mapped into every process, so it has objects of its own: small ones, except on the
# path of an allocation, and optimised as a whole. A build for debugging is left as it is.
LEAN := $(if $(SANITIZE),,$(filter __OPTIMIZE__,$(PREDEFINED)))
LTO := $(if $(LEAN),$(shell $(CC) -Werror -flto -flto-partition=one -shared -nostdlib -o /dev/null \
	-x c /dev/null 2>/dev/null && echo -flto -flto-partition=one))
SHIM_SOURCES := $(filter-out shim/portable/%,$(wildcard shim/*.c shim/*/*.c))
SHIM_CORE := $(filter-out core/site/policy_file.c, \
	$(wildcard $(patsubst %,core/%/*.c,util types os protocol site)))
SHIM_HOT := hooks/async hooks/linear hooks/sync charge/charge charge/pool charge/driver_reserve \
	books/books books/table driver/stream
SHIM_OBJECTS := $(call objects,shim/*.S) $(if $(LEAN), \
	$(patsubst %.c,$(BUILD)/obj/lean/%.o,$(SHIM_SOURCES) $(SHIM_CORE)), \
	$(call objects,$(SHIM_SOURCES) $(SHIM_CORE)))

# -Bsymbolic-functions: the address of a hook must be ours, whatever was preloaded before us.
# -z nodelete: the link's thread runs our code until the process ends.
# -z lazy: binding a hundred functions that it never calls would cost every program 60,000
# instructions. The price is that their table stays writable.
# -nostartfiles: they look up four more symbols, for what the shim does not use.
LINK_SHIM = $(CC) $(LINK_FLAGS) $(LTO) -shared -o $@ -Wl,--no-as-needed $^ \
	-Wl,--as-needed -pthread -ldl -Wl,--exclude-libs,ALL,--gc-sections,-Bsymbolic-functions,-z,nodelete,-z,lazy \
	$(if $(SANITIZE),,-nostartfiles -Xlinker --no-undefined)

$(SHIM): $(SHIM_OBJECTS)
	$(LINK_SHIM)

LINK_PROGRAM = $(CC) -pie $(LINK_FLAGS) $(PROGRAM_LDFLAGS) -o $@ $^

$(BUILD)/gpuquotad: $(call objects,ctl/daemon/*.c ctl/daemon/*/*.c) $(CORE)
	$(LINK_PROGRAM) $(call libraries,inih libsystemd libcap jansson sqlite3)

TOOL_MODULES := inih libsystemd smartcols jansson sqlite3 ncursesw
$(BUILD)/gpuquota: $(call objects,ctl/cli/*.c ctl/cli/*/*.c) $(CORE)
	$(LINK_PROGRAM) $(call libraries,$(TOOL_MODULES))

# A job's script finds the tool under these names; see ctl/cli/run/stand_in.h.
ENGINES := docker podman docker-compose podman-compose
$(BUILD)/gpuquota: | $(BUILD)/engines
$(BUILD)/engines:
	@for name in $(ENGINES); do mkdir -p $@/$$name && ln -s ../../gpuquota $@/$$name/$$name || exit; done

MODULES := inih libsystemd libcap jansson smartcols sqlite3 ncursesw
MODULE_CFLAGS := $(filter -I%,$(shell $(PKG_CONFIG) --cflags $(MODULES) 2>/dev/null))
COMPILE = $(CC) $(HARDEN_CFLAGS) $(BASE_CFLAGS) $(MODULE_CFLAGS) $(SANITIZE_FLAGS) -fPIC \
	-fvisibility=hidden -ffunction-sections -fdata-sections -MMD -MP -c -o $@ $<

$(BUILD)/obj/%.o: %.c Makefile | prerequisites
	@mkdir -p $(@D)
	$(COMPILE)

$(BUILD)/obj/lean/%.o: %.c Makefile | prerequisites
	@mkdir -p $(@D)
	$(COMPILE) $(LTO) $(if $(filter $(SHIM_HOT:%=shim/%),$*),,-Os)

$(BUILD)/obj/%.o: %.S Makefile | prerequisites
	@mkdir -p $(@D)
	$(COMPILE)

man: $(patsubst docs/%.scd,$(BUILD)/man/%,$(wildcard docs/*.scd)) ## the man pages; needs scdoc

$(BUILD)/man/%: docs/%.scd
	@mkdir -p $(@D)
	scdoc <$< >$@

prerequisites:
	@CC='$(CC)' PKG_CONFIG='$(PKG_CONFIG)' tests/packages.sh name build

clean: ## remove the output folder
	rm -rf $(BUILD)

help:
	@sed -n 's/^\([a-z-]*\):.* ## \(.*\)/make \1\t\2/p' $(MAKEFILE_LIST) | sort | expand -t 24

-include $(shell find $(BUILD)/obj -name '*.d' 2>/dev/null)
include shim/portable/portable.mk etc/install.mk etc/tarball.mk debian/deb.mk rpm/rpm.mk
include $(wildcard tests/*.mk tests/*/*.mk)
