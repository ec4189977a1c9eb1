# SPDX-License-Identifier: MIT
# Builds what lets the shim be preloaded into programs that are unlike this machine's own: those
# with an older glibc, as in a container, and 32-bit programs.

PORTABLE_SHIM := $(BUILD)/portable/libgpuquota.so
# This is the portable shim too, except that it needs LIBC_PARTS and so loads only at /.gpuquota.
CONTAINER_SHIM := $(BUILD)/container/libgpuquota.so
LIBC_PARTS := $(BUILD)/container/libc-parts.so
OLDEST_GLIBC := 2.17

.PHONY: portable
portable: $(PORTABLE_SHIM) ## build/portable/libgpuquota.so, which loads under glibc 2.17 and later
	@shim/portable/versions.sh $(OLDEST_GLIBC) $<
all: $(if $(PORTABLE),portable,$(PORTABLE_SHIM)) $(BUILD)/platform $(BUILD)/container/ld.so.preload

PORTABLE_PARTS := $(BUILD)/obj/shim/portable/old_glibc.o $(SHIM_OBJECTS)

# The outlines take the place of the real libraries. Where this fails, the plain shim has to do.
LINK_PORTABLE = $(if $(SANITIZE),cp $(SHIM) $@, \
	$(filter-out -pthread -ldl,$(LINK_SHIM)) && shim/portable/versions.sh $(OLDEST_GLIBC) $@ || \
	{ rm -f $@ && cp $(SHIM) $@ && echo "$@ will need this machine's glibc or a later one."; })

# The links let this shim start a personal daemon and enter containers, as the plain one does.
$(PORTABLE_SHIM): $(PORTABLE_PARTS) $(BUILD)/obj/shim/portable/libdl.so.2 \
		$(BUILD)/obj/shim/portable/libpthread.so.0 | $(SHIM)
	@mkdir -p $(@D)
	@$(LINK_PORTABLE)
	@ln -sfn ../gpuquotad ../container $(@D)

$(BUILD)/obj/shim/portable/lib%: shim/portable/outline.sh Makefile | prerequisites
	@mkdir -p $(@D)
	$< $@ $(if $(X86_64),x86_64,aarch64) $(CC)

# /etc/ld.so.preload names platform/$PLATFORM/libgpuquota.so, and each loader fills in its own
# platform. A 32-bit loader finds an empty library there, because it would warn about the 64-bit
# shim at every start. The loader's list of a program's libraries has the name as it is written, and
# Apptainer mounts each file of that list to unpack an image. So $PLATFORM is a folder's name too.
PLATFORMS := $(if $(X86_64),x86_64 haswell xeon_phi,aarch64) '$$PLATFORM'

$(BUILD)/platform: shim/portable/portable.mk | prerequisites
	@rm -rf $@.new $@
	@for name in $(PLATFORMS); do \
		mkdir -p $@.new/$$name && ln -s ../../libgpuquota.so $@.new/$$name/ || exit; \
	done
ifneq ($(X86_64),)
	@mkdir $@.new/i686
	@if $(CC) -m32 -shared -nostdlib -fPIC -s $(HARDEN_LDFLAGS) \
		-o $@.new/i686/libgpuquota.so -x c /dev/null 2>/dev/null; then \
		for name in i386 i486 i586; do \
			mkdir $@.new/$$name && ln -s ../i686/libgpuquota.so $@.new/$$name/ || exit; \
		done; \
	else \
		rmdir $@.new/i686; \
		echo "This compiler makes no 32-bit code: 32-bit programs will warn of the preload."; \
	fi
endif
	@mv $@.new $@

# A container gets this folder at /.gpuquota. Its programs may run as any user, so all may read it.
$(CONTAINER_SHIM): $(PORTABLE_PARTS) $(BUILD)/obj/shim/portable/libc-parts.so | $(SHIM) $(LIBC_PARTS)
	@$(LINK_PORTABLE)
	@chmod a+rX $(@D) $@

# Some images, such as BusyBox's, have glibc without libdl.so.2, and no program would start there
# with a shim that needed that file. This empty library has the loader bring the two files if they
# exist. The shim cannot ask for them in this way itself, since their dlsym() would precede its own.
$(LIBC_PARTS): shim/portable/portable.mk | prerequisites
	@mkdir -p $(@D)
	$(CC) -shared -nostdlib -fPIC -s $(HARDEN_LDFLAGS) -o $@ -x c /dev/null \
		-Wl,--no-as-needed,--auxiliary=libdl.so.2,--auxiliary=libpthread.so.0 -lc
	@chmod a+r $@

$(BUILD)/container/ld.so.preload: $(BUILD)/platform | $(CONTAINER_SHIM)
	@rm -rf $(@D)/platform
	@cp -RP $< $(@D)/platform
	@echo '/.gpuquota/platform/$$PLATFORM/libgpuquota.so' >$@
	@chmod -R a+rX $(@D)
