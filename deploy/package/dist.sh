#!/usr/bin/env bash
# Usage: dist.sh BUILT ARCH VERSION DEST
#
# Writes a tarball and a .deb into DEST, in place of any others for ARCH, and then the
# checksums of all that is there. BUILT holds the bin and lib that make has built.
set -euo pipefail
built=$(realpath "$1") arch=$2 version=$3 dest=$(realpath -m "$4")
cd "$(dirname "$0")"
umask 022
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}

# For dpkg, only a tilde sorts ahead of the release.
deb_version=${version/-/\~}
name=skerry-$version-linux-$arch deb=skerry_${deb_version}_$arch.deb

checksums() { (cd "$dest" && sha256sum skerry* >SHA256SUMS); }

# Compressing takes most of the time, so it is not repeated for the same files.
inputs=$(find -L "$built"/bin/skerry "$built"/lib/skerry/{guest.*,isolates.erofs,gvisor,seed} .. ../../{docs,LICENSE} -type f -print0 |
	LC_ALL=C sort -z | xargs -0 cksum | sha256sum)
if [ -e "$dest/$name.tar.gz" ] && [ -e "$dest/$deb" ] && [ "$(cat "$dest/.inputs-$arch" 2>/dev/null)" = "$inputs" ]; then
	checksums
	echo "dist: $name.tar.gz and $deb are up to date"
	exit
fi

mkdir -p "$dest"
work=$(mktemp -d "$dest/.work.XXXXXX")
trap 'rm -rf "$work"' EXIT

make_tarball() {
	./install.sh "$built" /usr/local "$work/$name"
	tar --create --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -C "$work" "$name" |
		gzip -3n >"$work/$name.tar.gz"
}

make_deb() {
	local root=$work/deb
	./install.sh "$built" /usr "$root/usr"
	mv "$root/usr/share/doc/skerry/LICENSE" "$root/usr/share/doc/skerry/copyright"
	install -D -t "$root/DEBIAN" debian/{postinst,prerm,postrm}
	install -D -m 0644 ../skerry.yaml "$root/etc/skerry/skerry.yaml"
	echo /etc/skerry/skerry.yaml >"$root/DEBIAN/conffiles"
	(cd "$root" && find usr -type f -print0 | LC_ALL=C sort -z | xargs -0 md5sum >DEBIAN/md5sums)
	sed "s/@VERSION@/$deb_version/; s/@ARCH@/$arch/; s/@SIZE@/$(du -sk --apparent-size "$root/usr" | cut -f1)/" debian/control >"$root/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip -z3 --build "$root" "$work/$deb" >/dev/null
}

make_tarball &
tarball=$!
make_deb &
status=0
wait $! || status=$?
wait $tarball || status=$?
[ $status = 0 ] || exit $status

cd "$dest"
rm -f skerry-*-linux-"$arch".tar.gz skerry_*_"$arch".deb
mv "$work/$name.tar.gz" "$work/$deb" .
echo "$inputs" >".inputs-$arch"
checksums
echo "dist: wrote $name.tar.gz and $deb"
