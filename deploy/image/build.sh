#!/usr/bin/env bash
# Builds the root filesystem of the stock templates, from Debian, wheels and npm,
# as rootfs.erofs in the directory given. Needs root. `skerry setup` runs this too.
#
# DEBIAN_MIRROR and DEBIAN_SECURITY_MIRROR may be set, and pip's and npm's variables.
set -euo pipefail
out=$(realpath -m "$1")
cd "$(dirname "$0")"

suite=trixie
python=3.13 # the version in that suite

work=$(mktemp -d)
# --one-file-system, in case an interrupted mmdebstrap left /proc or /dev mounted.
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 0755 "$work"

echo "image: downloading wheels"
python3 -m pip download --quiet --dest "$work/wheels" --requirement requirements.txt \
	--only-binary :all: --python-version "$python" \
	--platform "manylinux_2_28_$(uname -m)" --platform "manylinux2014_$(uname -m)"
cp requirements.txt "$work/wheels/"

# TypeScript cells need the first, whose version tools/toolchain/typescript repeats.
# The second runs .ts files. Debian's own npm is hundreds of packages, which take long to install.
echo "image: downloading npm packages"
npm install --global --prefix "$work/npm" --no-audit --no-fund --ignore-scripts --loglevel=error \
	typescript@5.9.3 tsx@4.23.16 npm@10.9.11

echo "image: installing Debian $suite"
mmdebstrap --mode=root --variant=apt --include="$(paste -sd, packages.txt)" \
	--dpkgopt='force-unsafe-io' \
	--dpkgopt='path-exclude=/usr/share/man/*' \
	--dpkgopt='path-exclude=/usr/share/locale/*' \
	--dpkgopt='path-exclude=/usr/share/doc/*' \
	--dpkgopt='path-include=/usr/share/doc/*/copyright' \
	--dpkgopt='path-exclude=/usr/share/fonts/opentype/noto/NotoSerifCJK-*' \
	--dpkgopt='path-exclude=/usr/bin/*lto-dump*' \
	--customize-hook="cp -r --no-preserve=all files/. \"\$1\"" \
	--customize-hook="cp -r '$work/wheels' \"\$1/tmp/wheels\"" \
	--customize-hook="cp -r '$work/npm/.' \"\$1/usr/local\"" \
	--customize-hook="env -i /usr/sbin/chroot \"\$1\" /bin/sh <customize.sh" \
	"$suite" "$work/root" ${DEBIAN_MIRROR:+"$DEBIAN_MIRROR"} \
	${DEBIAN_SECURITY_MIRROR:+"deb $DEBIAN_SECURITY_MIRROR $suite-security main"}
# mmdebstrap copies these two from the host.
cp files/etc/hostname "$work/root/etc/hostname"
: >"$work/root/etc/resolv.conf"
# gVisor puts an empty /tmp in memory. This one belongs on the disk.
mkdir -m 1777 "$work/root/tmp/.X11-unix"

echo "image: packing"
mkdir -p "$out"
# For the images that are built on this one: fsck.erofs drops these bits as it unpacks.
(cd "$work/root" && find . -perm /6000 -printf '%m %P\n') >"$out/setid.txt"
# gVisor maps file data straight from the image, which needs it uncompressed
# and aligned to blocks. It cannot open a file that has extended attributes.
mkfs.erofs --quiet -x-1 -E noinline_data "$out/rootfs.erofs" "$work/root"
