# SPDX-License-Identifier: MIT
# For Rocky Linux 8 and 9, their relatives, and Fedora. "make rpm" packs the source and builds this.

# The Makefile hardens the programs itself. Fedora's flags add link-time optimisation and packed
# relocations, with which the shim would not load under the older glibc of a container.
%undefine _auto_set_build_flags
%global debug_package %{nil}

# The Python files are examples, and run in whichever Python the user has.
%global __brp_python_bytecompile %{nil}
%global __requires_exclude_from ^%{_datadir}/|/gpuquota/container/
# Nothing links to the shim.
%global __provides_exclude_from /lib/gpuquota/

%global shimdir %{_prefix}/lib/gpuquota
%global units gpuquotad.socket gpuquotad.service
# The policy is no file of the package, since the tool edits it and erasing must keep it.
%global settings PORTABLE=1 PREFIX=%{_prefix} SBINDIR=%{_sbindir} SYSCONFDIR=

Name:           gpuquota
Version:        0.2.0
Release:        1%{?dist}
Summary:        GPU memory quotas for shared servers
License:        MIT
Source0:        %{name}-%{version}.tar.gz
ExclusiveArch:  x86_64 aarch64

BuildRequires:  gcc
BuildRequires:  make
BuildRequires:  scdoc
BuildRequires:  pkgconfig(inih)
BuildRequires:  pkgconfig(jansson) >= 2.13
BuildRequires:  pkgconfig(libcap)
BuildRequires:  pkgconfig(libsystemd) >= 239
BuildRequires:  pkgconfig(ncursesw)
BuildRequires:  pkgconfig(smartcols)
BuildRequires:  pkgconfig(sqlite3) >= 3.26
# Rocky 8 began with 2.11, and the library's own name does not tell the two apart.
Requires:       jansson%{?_isa} >= 2.13
Requires(post): coreutils systemd
Requires(preun): coreutils grep sed systemd
Requires(postun): coreutils systemd
Suggests:       openssh-clients
Suggests:       python3

%description
A library that is preloaded into CUDA programs holds each process, job, user
and group to the limits in an INI file, and says why when it refuses. A daemon
keeps the books, and a tool shows them and changes the limits.

Installing this package limits nobody. That takes a policy and the command
"gpuquota preload on".

%prep
%setup -q

%build
%make_build %{settings}

%install
%make_install %{settings}
cd %{buildroot}
strip .%{_bindir}/gpuquota .%{_sbindir}/gpuquotad
strip .%{shimdir}/libgpuquota.so .%{shimdir}/container/libgpuquota.so
sed -i '1s|/usr/bin/env python3|/usr/bin/python3|' .%{_datadir}/gpuquota/notify/*

%post
systemd-sysusers gpuquota.conf
etc=%{_sysconfdir}/gpuquota
[ -d $etc ] || mkdir -m 755 $etc
[ -e $etc/policy.d ] || [ -L $etc/policy.d ] || mkdir -m 755 $etc/policy.d
if [ ! -e $etc/policy.ini ] && [ ! -L $etc/policy.ini ]; then
    install -m 644 %{_datadir}/gpuquota/policy.ini $etc/policy.ini.new
    mv $etc/policy.ini.new $etc/policy.ini
fi
# systemd's macros would leave the daemon off, as the presets of these systems say.
[ $1 -gt 1 ] || systemctl --quiet --no-reload enable %{units} || :
if [ -d /run/systemd/system ]; then
    systemctl daemon-reload || :
    if [ $1 -gt 1 ]; then
        # The socket stays open, so jobs wait for one restart only.
        systemctl try-restart gpuquotad.service || :
    else
        systemctl start %{units} || :
    fi
fi

%preun
[ $1 -eq 0 ] || exit 0
# The entry must go before the library. These lines do what debian/prerm does, and explains.
list=/etc/ld.so.preload
entry='^([^#]*[[:space:]:])?(/usr)?/lib/gpuquota/([^[:space:]:#]*/)?libgpuquota\.so([[:space:]:#]|$)'
if [ -e $list ] && grep -Eq "$entry" $list; then
    touch %{_sysconfdir}/gpuquota/preload.off 2>/dev/null || :
    sed -E -i --follow-symlinks -e "\\@$entry@ {" \
        -e ':again' -e "s@$entry@\\1\\4@" -e 't again' -e '/^[[:space:]:]*$/d' -e '}' $list || exit
    [ -s $list ] || [ -L $list ] || rm $list
fi
[ ! -d /run/systemd/system ] || systemctl stop %{units} || :
systemctl --quiet --no-reload disable %{units} || :

%postun
[ $1 -eq 0 ] || exit 0
# Programs would wait for ever at a socket that a crashed daemon has left. A new installation must
# not begin with the preload off for good.
rm -f /run/gpuquota/socket %{_sysconfdir}/gpuquota/preload.off
[ ! -d /run/systemd/system ] || systemctl daemon-reload || :

%files
%license LICENSE
%doc %{_docdir}/gpuquota/
%{_bindir}/gpuquota
%{_sbindir}/gpuquotad
%{shimdir}/
%{_prefix}/lib/systemd/system/gpuquotad.*
%{_prefix}/lib/sysusers.d/gpuquota.conf
%{_datadir}/gpuquota/
%{_datadir}/bash-completion/completions/gpuquota
%{_datadir}/zsh/site-functions/_gpuquota
%{_mandir}/man?/gpuquota*

%changelog
* Thu Dec 31 2026 The gpuquota authors <authors@gpuquota.invalid> - 0.2.0-1
- First package.
