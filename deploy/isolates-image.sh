#!/usr/bin/env bash
# Usage: isolates-image.sh ENGINES LIBC DIR
#
# Builds the worker program, and packs it as DIR/isolates.erofs with what the recipes engines and
# libc have made. That is the root image of the machines that run isolates. It heeds GOARCH.
set -euo pipefail
engines=$(realpath "$1") libc=$(realpath "$2") out=$(realpath -m "$3")
cd "$(dirname "$0")/.."
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
mkdir -p "$root"/{dev,engines,etc,proc,sys,tmp}
# Nodes keep each image that a snapshot names, so a release that changes nothing here must not make a new one.
CGO_ENABLED=0 go build -trimpath -buildvcs=false -ldflags='-s -w' -o "$root/skerry-worker" ./node/worker/skerry-worker
cp -r "$engines"/* "$root/engines"
cp -r "$libc"/root/* "$libc/NOTICE" "$root"
printf '%s\n' root:x:0:0::/:/bin/false user:x:1000:1000::/:/bin/false >"$root/etc/passwd"
printf '%s\n' root:x:0: user:x:1000: >"$root/etc/group"
chmod -R u=rwX,go=rX "$root"

# A node names an image by its first bytes, so the ID there has to follow from all the contents.
id=$(cd "$root" && find . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum |
	sed -E 's/(.{8})(.{4})(.{4})(.{4})(.{12}).*/\1-\2-\3-\4-\5/')
mkfs.erofs --quiet -x-1 -E noinline_data -T 0 -U "$id" --all-root "$work/isolates.erofs" "$root"
if ! cmp -s "$work/isolates.erofs" "$out/isolates.erofs"; then
	install -D -m 0644 "$work/isolates.erofs" "$out/isolates.erofs.new"
	mv "$out/isolates.erofs.new" "$out/isolates.erofs"
fi
