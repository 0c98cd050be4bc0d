#!/usr/bin/env bash
# Builds an extra image, as rootfs.erofs in the directory given, by adding to the stock image in
# the directory $BASE_IMAGE. Needs root. `skerry setup` runs this too.
#
# Each folder here is one image's recipe, with a link to this script. Its files are used in this
# order, and only the first has to be there:
#
#   packages.txt      Debian's packages
#   requirements.txt  wheels
#   files/            copied over the root
#   customize.sh      run inside the root
set -euo pipefail
out=$(realpath -m "$1")
base=$(realpath "$BASE_IMAGE")
cd "$(dirname "$0")"
name=$(basename "$PWD")
umask 022

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
root=$work/root

# What this mounts and starts ends with it.
inside() {
	unshare --mount --pid --kill-child --root="$root" --wd=/ --mount-proc \
		env PATH=/usr/local/bin:/usr/sbin:/usr/bin HOME=/root LC_ALL=C.UTF-8 TMPDIR=/tmp DEBIAN_FRONTEND=noninteractive "$@"
}

echo "$name: unpacking the stock image"
fsck.erofs --extract="$root" "$base/rootfs.erofs"
while read -r mode path; do
	chmod "$mode" "$root/$path"
done <"$base/setid.txt"
mkdir "$root/tmp/build"

echo "$name: installing Debian's packages"
cp "$root/etc/hosts" "$work/hosts"
cp /etc/hosts /etc/resolv.conf "$root/etc/"
printf '#!/bin/sh\nexit 101\n' | install -m 0755 /dev/stdin "$root/usr/sbin/policy-rc.d" # starts no daemon
apt=(apt-get -qq -o Acquire::Retries=3 -o Dpkg::Use-Pty=0)
if [ -e "${SSL_CERT_FILE:-}" ]; then
	install -m 0644 "$SSL_CERT_FILE" "$root/tmp/build/ca.pem"
	apt+=(-o Acquire::https::CAInfo=/tmp/build/ca.pem)
fi
inside "${apt[@]}" update --error-on=any
inside "${apt[@]}" install --no-install-recommends $(cat packages.txt)
inside "${apt[@]}" distclean
rm "$root/usr/sbin/policy-rc.d"
cp "$work/hosts" "$root/etc/hosts"
: >"$root/etc/resolv.conf"

if [ -e requirements.txt ]; then
	echo "$name: installing wheels"
	python3 -m pip download --quiet --dest "$root/tmp/build" --requirement requirements.txt --only-binary :all: \
		--python-version "$(inside python3 -c 'import platform; print(platform.python_version())')" \
		--platform "manylinux_2_28_$(uname -m)" --platform "manylinux2014_$(uname -m)"
	inside sh -c 'pip install --quiet --isolated --no-index --no-cache-dir --root-user-action=ignore /tmp/build/*.whl'
fi
[ ! -d files ] || cp -r files/. "$root"
[ ! -e customize.sh ] || inside sh <customize.sh

echo "$name: packing"
find "$root/tmp" -mindepth 1 ! -name .X11-unix -delete
mkdir -p "$out"
mkfs.erofs --quiet -x-1 -E noinline_data "$out/rootfs.erofs" "$root" # as in ../image/build.sh
