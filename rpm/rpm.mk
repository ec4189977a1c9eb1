# SPDX-License-Identifier: MIT
# make rpm. It packs the files that the Debian package is built from, and rpmbuild does the rest.
# RPMBUILD_FLAGS=--nodeps is for a system whose packages rpm does not know, such as Debian.

RPM_TOP := $(abspath $(BUILD))/rpm

.PHONY: rpm
rpm: ## build the RPM package into build/; 'dnf builddep rpm/gpuquota.spec' installs what it needs
	@command -v rpmbuild >/dev/null || \
		{ echo "rpmbuild is missing; as root: dnf install rpm-build" >&2; exit 1; }
	@grep -Eqx 'Version: +$(VERSION)' rpm/gpuquota.spec || \
		{ echo "rpm/gpuquota.spec does not have the version $(VERSION)" >&2; exit 1; }
	@rm -rf $(RPM_TOP)/RPMS && mkdir -p $(RPM_TOP)/SOURCES
	@tar -czf $(RPM_TOP)/SOURCES/gpuquota-$(VERSION).tar.gz --exclude=__pycache__ \
		--transform='s|^|gpuquota-$(VERSION)/|S' $(DEB_SOURCES)
	@echo "Building the package; the log is $(BUILD)/rpm/log"
	@env -i PATH="$$PATH" HOME="$$HOME" WERROR='$(WERROR)' rpmbuild -ba $(RPMBUILD_FLAGS) \
		--define '_topdir $(RPM_TOP)' rpm/gpuquota.spec >$(RPM_TOP)/log 2>&1 || \
		{ tail -n 30 $(RPM_TOP)/log >&2; exit 1; }
	@rm -f $(BUILD)/gpuquota-*.rpm && mv $(RPM_TOP)/RPMS/*/gpuquota-*.rpm $(BUILD)
	@echo "The package is" $(BUILD)/gpuquota-*.rpm
