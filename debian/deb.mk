# SPDX-License-Identifier: MIT
# make deb. Debian's tools write all over their source tree, so they get a copy of it. Its own
# build folder is kept from one time to the next.

DEB_TREE := $(BUILD)/deb/gpuquota
DEB_SOURCES := Makefile README.md LICENSE core ctl shim debian docs etc systemd tests/packages.sh \
	$(wildcard rpm/*)
DEB := $(BUILD)/gpuquota_$(VERSION)_$(shell dpkg --print-architecture 2>/dev/null).deb

.PHONY: deb
deb: $(DEB) ## install what it needs, then build the Debian package into build/
	@echo "The package is $(DEB)"

# The package of an earlier release is removed, since the guide says build/gpuquota_*.deb.
$(DEB): $(shell find $(DEB_SOURCES) -name __pycache__ -prune -o -print 2>/dev/null)
	@tests/packages.sh install build deb
	@head -n 1 debian/changelog | grep -qF '($(VERSION))' || \
		{ echo "debian/changelog does not start with version $(VERSION)" >&2; exit 1; }
	@mkdir -p $(DEB_TREE)
	@find $(DEB_TREE) -mindepth 1 -maxdepth 1 ! -name build -exec rm -rf {} +
	@cp -R --parents --preserve=timestamps $(DEB_SOURCES) $(DEB_TREE)
	@echo "Building the package; the log is $(BUILD)/deb/log"
	@cd $(DEB_TREE) && umask 022 && env -i PATH="$$PATH" WERROR='$(WERROR)' \
		DEB_BUILD_OPTIONS="noautodbgsym $$DEB_BUILD_OPTIONS" \
		dpkg-buildpackage --build=binary --no-sign --no-pre-clean >../log 2>&1 || \
		{ tail -n 30 ../log >&2; exit 1; }
	@rm -f $(BUILD)/gpuquota_*.deb
	@mv $(BUILD)/deb/$(@F) $@
