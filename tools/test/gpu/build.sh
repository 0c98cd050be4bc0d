#!/usr/bin/env bash
# Usage: build.sh KIT PACKAGES
#
# Packs all that run.py needs into the file KIT, which is small enough to carry to a host that has a
# GPU and no network. In place of the stock image it has one with only this host's Python and shell, and
# the Python packages in the folder PACKAGES.
set -euo pipefail
kit=$(realpath -m "$1") packages=$(realpath "$2")
cd "$(dirname "$0")/../../.."
max_bytes=$((64 << 20))

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root lib=$work/kit/lib/skerry
mkdir -p "$work/kit/bin" "$lib/image" "$root"/{usr/{bin,sbin,lib,lib64},etc,dev,proc,sys,root,run,home/user}
mkdir -p -m 1777 "$root/tmp" "$root/tmp/.keep" # gVisor would put an empty one in memory
for dir in bin sbin lib lib64; do ln -s "usr/$dir" "$root/$dir"; done

stdlib=$(/usr/bin/python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
tar -C / -c --exclude={__pycache__,test,'config-*',ensurepip,idlelib,pydoc_data,tkinter,'_tkinter*'} "${stdlib#/}" |
	tar -C "$root" -x
cp -r "$packages/." "$root$stdlib"
programs=(/usr/bin/{python3,sh,bash,cat,id,ls,mknod} /usr/sbin/ldconfig)
libraries=$(ldd "${programs[@]}" "$stdlib"/lib-dynload/*.so 2>/dev/null | grep -o '/[^ ]* (' | tr -d ' (' || true)
# The driver's libraries also link to these.
libc=$(grep -m1 /libc.so.6 <<<"$libraries")
for file in "${programs[@]}" $(sort -u <<<"$libraries") "${libc%/*}"/lib{dl.so.2,pthread.so.0,rt.so.1,gcc_s.so.1}; do
	install -D "$file" "$root$file"
done
printf 'root:x:0:0::/root:/bin/bash\nuser:x:1000:1000::/home/user:/bin/bash\n' >"$root/etc/passwd"
printf 'root:x:0:\nuser:x:1000:\n' >"$root/etc/group"
chmod -R a+rX "$root"
mkfs.erofs --quiet -x-1 -E noinline_data --all-root "$lib/image/rootfs.erofs" "$root"

cp bin/skerry "$work/kit/bin"
cp -rL lib/skerry/{gvisor,guest.erofs} "$lib"
strip "$lib"/gvisor/{runsc,gvisor-bin/gvisor_sentry}
mkdir -p "${kit%/*}"
tar -C "$work/kit" -c . | xz -T0 -2 >"$work/kit.tar.xz"
bytes=$(stat -c %s "$work/kit.tar.xz")
if ((bytes > max_bytes)); then
	echo "The kit has $bytes bytes, and has to stay within $max_bytes." >&2
	exit 1
fi
mv "$work/kit.tar.xz" "$kit"
echo "Packed $1 ($((bytes >> 20)) MiB)."
