#!/bin/bash
# Usage: run.sh RECIPE...
#
# `skerry setup` runs this as the first process of new PID and mount namespaces, with the
# seed (see ../seed) as its root, and a few devices in /dev. It fetches the tools that the recipes
# need, and has each build into /out/RECIPE.
# The host's certificate authorities are in /host-ca.pem, if it has any.
set -euo pipefail
cd "$(dirname "$0")"
export PATH=/usr/sbin:/usr/bin HOME=/root
umask 022

mount -t proc proc /proc
mkdir /dev/shm /dev/pts
ln -s /proc/self/fd /dev/fd
ln -s fd/0 /dev/stdin
ln -s fd/1 /dev/stdout
ln -s fd/2 /dev/stderr

export SSL_CERT_FILE=/etc/ssl/certs/ca-certificates.crt
export PIP_CERT=$SSL_CERT_FILE NODE_EXTRA_CA_CERTS=$SSL_CERT_FILE
[ ! -e /host-ca.pem ] || install -D -m 0644 /host-ca.pem "$SSL_CERT_FILE"

if [ -n "${DEBIAN_MIRROR:-}" ]; then
	read -r _ _ suite _ </etc/apt/sources.list
	echo "deb $DEBIAN_MIRROR $suite main" >/etc/apt/sources.list
fi

# Unpacking is enough for these, and takes a fraction of the time that installing would.
echo "builder: fetching tools"
apt-get update -qq --error-on=any
apt-get install -qq --download-only --no-install-recommends -o Acquire::Retries=3 $(cat packages.txt)
for deb in /var/cache/apt/archives/*.deb; do
	dpkg-deb --fsys-tarfile "$deb" | tar --extract --keep-directory-symlink -C /
done
ln -sf mawk /usr/bin/awk
export LC_ALL=C.UTF-8
[ -e "$SSL_CERT_FILE" ] || cat /usr/share/ca-certificates/mozilla/*.crt >"$SSL_CERT_FILE"

for recipe; do
	BASE_IMAGE=/out/image "../$recipe/build.sh" "/out/$recipe"
done
