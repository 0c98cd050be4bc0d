#!/usr/bin/env bash
# Unpacks Debian's image registry, and a BusyBox to make images of, into the directory
# given. Installing the first would start it as a service.
set -euo pipefail
mkdir -p "$1"
cd "$1"
apt-get update -qq
apt-get download -qq -o APT::Sandbox::User=root docker-registry busybox-static
for package in *.deb; do dpkg-deb --extract "$package" unpacked; done
find unpacked -type f -path '*/bin/*' -exec mv -t . {} +
rm -r unpacked ./*.deb
