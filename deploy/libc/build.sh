#!/usr/bin/env bash
# Usage: build.sh DIR [ARCH]
#
# Takes the libraries that Monty needs from Debian, as DIR/root, for the image for isolates.
# Monty has a static build too, but its allocator makes system calls that are slow under gVisor.
set -euo pipefail
out=$(realpath -m "$1") arch=${2:-$(dpkg --print-architecture)}
suite=trixie

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 0755 "$work"
mmdebstrap --quiet --mode=root --variant=extract --architectures="$arch" --skip=check/qemu --include=libc6,libgcc-s1 \
	--extract-hook="for deb in \"\$1\"/var/cache/apt/archives/*.deb; do
		dpkg-deb --show --showformat='\${Package} \${Version}\n' \"\$deb\"; done >'$work/PACKAGES'" \
	"$suite" "$work/root"

mkdir -p "$out/root"
cd "$work/root/usr"
shopt -s nullglob
# The loader is in lib64 on amd64, and in lib on arm64.
cp --parents -L lib{,64}/ld-linux-* lib/*/lib{c,m,dl,pthread,gcc_s}.so.[0-9] "$out/root"
cat - "$work/PACKAGES" share/doc/{libc6,gcc-*-base}/copyright >"$out/NOTICE" <<-END
	======== The C library

	The image for isolates has libraries from these packages of Debian $suite, whose licences follow.
	\`apt-get source NAME=VERSION\` gets their source.

END
