#!/usr/bin/env bash
# Cuts the stock image in $BASE_IMAGE down to a shell and Python, as rootfs.erofs in the directory given.
# A new node puts its image in the store, which for the whole of it takes an emulated host very long.
set -euo pipefail
out=$(realpath -m "$1")
work=$(mktemp -d /var/tmp/skerry-small-image.XXXXXX)
trap 'rm -rf "$work"' EXIT

fsck.erofs --extract="$work/root" --preserve "$BASE_IMAGE/rootfs.erofs"
cd "$work/root"
rm -rf usr/{include,libexec,share,local/bin,local/lib/node_modules} usr/lib/{gcc,git-core,*/perl*,*/gconv} var/{cache,lib}
rm -rf usr/local/lib/python3*/dist-packages/{numpy,pandas,matplotlib,mpl_,PIL,pillow,font,contourpy,kiwi,jedi/third_party}*
find usr -name '*.a' -delete
find usr -type f -size +1500k ! -name 'python3*' ! -name 'libcrypto.*' ! -name 'libc.so.*' ! -name 'libsqlite3.*' -delete
mkdir -p "$out"
mkfs.erofs --quiet -x-1 -E noinline_data "$out/rootfs.erofs" .
