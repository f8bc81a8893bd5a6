# scripts/dist builds this from the files of the .deb, which are finished as they are.
%{!?release_version: %global release_version 0}
%global __os_install_post %{nil}
%global _build_id_links none
%global _rpmfilename %%{NAME}-%%{VERSION}-%%{RELEASE}.%%{ARCH}.rpm

Name: robotgate
Version: %{release_version}
Release: 1
Summary: A reverse proxy that makes a site's robots.txt binding
License: Apache-2.0 AND LGPL-2.1-or-later
Group: System Environment/Daemons
Packager: robotgate maintainers
Requires: ca-certificates
Requires: logrotate
Requires: /usr/share/zoneinfo/UTC
Requires(pre): /usr/sbin/useradd

%description
robotgate matches each User-Agent against a site's robots.txt and answers 403
for Disallow, 429 over Request-rate or Crawl-delay, and 503 outside Visit-time.
It keeps the site up under a crowd of robots. People pass.

%prep

%build

%install
mkdir -p %{buildroot}/usr/lib/systemd %{buildroot}/var/log/robotgate
cp -a %{unpacked_deb}/etc %{unpacked_deb}/usr %{buildroot}
cp -a %{unpacked_deb}/lib/systemd/system %{buildroot}/usr/lib/systemd/
mv %{buildroot}/usr/share/zsh/vendor-completions %{buildroot}/usr/share/zsh/site-functions

%pre
getent passwd robotgate >/dev/null ||
  useradd --system --user-group --home-dir /var/lib/robotgate --no-create-home --shell /sbin/nologin robotgate

%post
# A new service stays off until the admin enables it, as is usual with RPM. A running one hands over to the new binary.
if [ -d /run/systemd/system ]; then
  systemctl daemon-reload || true
  [ "$1" = 1 ] || systemctl kill --signal USR2 robotgate.service 2>/dev/null || true
fi

%preun
if [ "$1" = 0 ] && [ -d /run/systemd/system ]; then
  systemctl disable --now robotgate.socket robotgate.service || true
fi

%files
/usr/bin/robotgate
/usr/lib/systemd/system/robotgate.*
%dir /etc/robotgate
%dir /etc/robotgate/sites.d
%config(noreplace) /etc/robotgate/robotgate.toml
%config(noreplace) /etc/robotgate/sites.d/example.toml
%config(noreplace) /etc/fail2ban/filter.d/robotgate.conf
%config(noreplace) /etc/logrotate.d/robotgate
# systemd creates it.
%ghost %dir /var/log/robotgate
/usr/share/robotgate
/usr/share/bash-completion/completions/robotgate
/usr/share/fish/vendor_completions.d/robotgate.fish
/usr/share/zsh/site-functions/_robotgate
%doc /usr/share/doc/robotgate
%doc /usr/share/man/man1/robotgate*

%changelog
* Thu Dec 31 2026 robotgate maintainers - 0.2.0-1
- See CHANGELOG.md.
