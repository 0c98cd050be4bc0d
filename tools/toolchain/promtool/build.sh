#!/usr/bin/env bash
# Unpacks Debian's promtool, which checks the alerts and the dashboard, into the directory
# given. Up to Debian 12 it comes with the server, which installing would start.
set -euo pipefail
mkdir -p "$1"
cd "$1"
apt-cache show prometheus >/dev/null 2>&1 || apt-get update -qq
apt-get download -qq promtool 2>/dev/null || apt-get download -qq prometheus
dpkg-deb --fsys-tarfile ./*.deb | tar -x --strip-components=3 ./usr/bin/promtool
rm ./*.deb
