#!/usr/bin/env bash
# Usage: build.sh DIR [ARCH]
#
# Packs just enough of Debian to run apt, as seed.tar.gz. With it `skerry setup`
# follows the recipes on any distribution; see ../builder/run.sh. Its packages are
# only unpacked, so it can be made for another architecture.
set -euo pipefail
out=$(realpath -m "$1") arch=${2:-$(dpkg --print-architecture)}
suite=trixie

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
chmod 0755 "$work"
mmdebstrap --quiet --mode=root --variant=extract --architectures="$arch" --skip=check/qemu \
	--include=apt,base-files,base-passwd,bash,coreutils,dash,debian-archive-keyring,dpkg,grep,mount,sed,tar \
	--extract-hook="for deb in \"\$1\"/var/cache/apt/archives/*.deb; do
		dpkg-deb --show --showformat='\${Package} \${Version}\n' \"\$deb\"; done >'$work/PACKAGES'" \
	"$suite" "$work/root"

cd "$work/root"
cp usr/share/base-passwd/passwd.master etc/passwd
cp usr/share/base-passwd/group.master etc/group
sed -i 's/ \[[^]]*\]//' etc/apt/sources.list # options name this host's files
find usr/share/doc -type f ! -name copyright -delete
rm -rf dev/* etc/{hostname,resolv.conf} usr/share/{info,locale,man} usr/lib/*/gconv var/cache/apt/archives/*.deb

mkdir -p "$out"
tar --create --sort=name --numeric-owner . | gzip -9n >"$out/seed.tar.gz"
cat - "$work/PACKAGES" >"$out/NOTICE" <<-END
	seed.tar.gz holds these packages of Debian $suite, less their manuals and translations.
	Their licences are in its usr/share/doc, and \`apt-get source NAME=VERSION\` gets their source.

END
