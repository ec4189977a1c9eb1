# SPDX-License-Identifier: MIT
# make install and make uninstall. Give both the same variables; DESTDIR goes before every path.

PREFIX ?= /usr/local
override PREFIX := $(PREFIX:/=)
# The three parts find each other by relative paths, so these three have little freedom.
BINDIR = $(PREFIX)/bin
SBINDIR = $(PREFIX)/sbin
LIBDIR = $(PREFIX)/lib
DATADIR = $(PREFIX)/share
MANDIR = $(DATADIR)/man
DOCDIR = $(DATADIR)/doc/gpuquota
BASHDIR = $(DATADIR)/bash-completion/completions
ZSHDIR = $(DATADIR)/zsh/site-functions
UNITDIR = $(PREFIX)/lib/systemd/system
SYSUSERSDIR = $(PREFIX)/lib/sysusers.d
IN_USR = $(filter /usr /usr/local,$(PREFIX))
# /etc for the whole machine, or empty. A policy in /etc takes over from all personal ones.
SYSCONFDIR = $(if $(IN_USR),/etc)

# A container may be given LD_PRELOAD and the home folder, and its glibc may be older than ours.
# So only /usr, which an image has its own of, gets the plain shim. That one loads faster.
INSTALLED_SHIM = $(if $(PORTABLE),$(PORTABLE_SHIM),$(if $(IN_USR),$(SHIM),$(PORTABLE_SHIM)))
INSTALLER = $(foreach name,BUILD ENGINES INSTALLED_SHIM DESTDIR PREFIX BINDIR SBINDIR LIBDIR DATADIR \
	MANDIR DOCDIR BASHDIR ZSHDIR UNITDIR SYSUSERSDIR SYSCONFDIR, \
	$(name)='$(subst ','\'',$($(name)))') etc/install.sh

.PHONY: install uninstall
install: all ## install into PREFIX (/usr/local); a home folder needs no root
	@$(INSTALLER) install

uninstall: ## remove what make install put into PREFIX, but not the policy or the history
	@$(INSTALLER) uninstall
