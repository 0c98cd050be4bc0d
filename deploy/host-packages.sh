#!/usr/bin/env bash
# Installs what building needs on this host, if anything is missing. With --qemu,
# also what testing the microVMs' guest needs; with --chromium or --firefox, what testing the
# console needs; with --buildah, what Dockerfiles' results are compared with;
# with --ssh, the clients that `skerry ssh` is tested with;
# with --lab, what the KVM lab's QEMU is built with;
# with --strace, what slows a benchmark's disk; with --cross ARCH, a compiler for that.
# With --go it only checks for Go.
set -euo pipefail

if ! command -v go >/dev/null; then
	echo "Go is missing: install Go 1.26 or later, and put it on PATH" >&2
	exit 1
fi
[ "${1:-}" != --go ] || exit 0

PATH=$PATH:/usr/sbin:/sbin
missing=()
need() { "${@:2}" >/dev/null 2>&1 || missing+=("$1"); }
need gcc command -v gcc
need libc6-dev test -e /usr/include/stdlib.h
need mmdebstrap command -v mmdebstrap
need debian-archive-keyring test -e /usr/share/keyrings/debian-archive-keyring.gpg
need erofs-utils command -v mkfs.erofs
need e2fsprogs command -v mkfs.ext4
need dpkg command -v dpkg-deb
need patch command -v patch
need git command -v git
need cpio command -v cpio
need kmod command -v depmod
need lz4 command -v lz4
need xz-utils command -v xz
need python3-venv python3 -c 'import ensurepip'
need python3-pip python3 -c 'import pip'
need npm command -v npm
[ "${1:-}" != --qemu ] || need qemu-system-x86 command -v qemu-system-x86_64
case $* in
--chromium)
	need chromium command -v chromium
	need fonts-dejavu-core test -e /usr/share/fonts/truetype/dejavu/DejaVuSans.ttf
	;;
--firefox) need firefox-esr command -v firefox-esr ;;
--buildah)
	need buildah command -v buildah
	need runc command -v runc
	;;
--ssh)
	need openssh-client command -v ssh
	need rsync command -v rsync
	;;
--lab)
	need dpkg-dev command -v dpkg-source
	need meson command -v meson
	need pkg-config command -v pkg-config
	need libglib2.0-dev pkg-config glib-2.0
	need libpixman-1-dev pkg-config pixman-1
	need libslirp-dev pkg-config slirp
	need libfdt-dev test -e /usr/include/libfdt.h
	;;
--strace) need strace command -v strace ;;
"--cross arm64") need gcc-aarch64-linux-gnu command -v aarch64-linux-gnu-gcc ;;
"--cross amd64") need gcc-x86-64-linux-gnu command -v x86_64-linux-gnu-gcc ;;
--cross*) echo "ARCH must be amd64 or arm64" >&2 && exit 1 ;;
esac

[ ${#missing[@]} -gt 0 ] || exit 0

if [ "$(id -u)" != 0 ] || ! command -v apt-get >/dev/null; then
	echo "These Debian packages, or their equivalents, are missing: ${missing[*]}" >&2
	echo "Install them, or run make as root on a host that has apt." >&2
	exit 1
fi

# apt fails if it runs twice at once, and make runs several of these side by side.
exec 9</var/lib/apt
flock 9
echo "host: installing ${missing[*]}"
apt-get update -qq 9<&-
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null 9<&-
