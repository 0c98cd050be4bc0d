#!/usr/bin/env bash
# Usage: install.sh BUILT PREFIX DEST
#
# Copies all that an installation has into DEST, which is to be PREFIX when it runs.
# BUILT holds the bin and lib that make has built. This is the one list of those files.
set -euo pipefail
built=$(realpath "$1") prefix=$2 dest=$(realpath -m "$3")
cd "$(dirname "$0")/../.."
umask 022

# Files are renamed into place, so whatever runs from an old one keeps that.
put() { # MODE PATH, from standard input
	mkdir -p "$(dirname "$dest/$2")"
	cat >"$dest/$2.new"
	chmod "$1" "$dest/$2.new"
	mv -fT "$dest/$2.new" "$dest/$2"
}
put_folder() { # SOURCE PATH
	local name
	while IFS= read -r -d '' name; do
		put "$([ -x "$1/$name" ] && echo 0755 || echo 0644)" "$2/$name" <"$1/$name"
	done < <(find -L "$1" -type f ! -name .done ! -name '*_test.*' -printf '%P\0')
}

lib=$built/lib/skerry
put_folder "$lib/gvisor" lib/skerry/gvisor
put 0644 lib/skerry/guest.erofs <"$lib/guest.erofs"
put 0644 lib/skerry/guest.cpio <"$lib/guest.cpio"
put 0644 lib/skerry/isolates.erofs <"$lib/isolates.erofs"
put_folder "$lib/seed" lib/skerry/seed
rm -rf "$dest/lib/skerry/recipes" # a file that a recipe has lost must not reach an image
for recipe in deploy/{builder,image,kernel} deploy/extras/*/; do
	put_folder "$recipe" "lib/skerry/recipes/$(basename "$recipe")"
done
put 0755 bin/skerry <"$built/bin/skerry"

for unit in deploy/systemd/*.service; do
	text=$(<"$unit")
	echo "${text//=\/usr\/bin\/skerry/"=\"${prefix%/}/bin/skerry\""}" | put 0644 "lib/systemd/system/${unit##*/}"
done
put 0644 lib/sysusers.d/skerry.conf <deploy/systemd/sysusers.conf
put 0644 lib/tmpfiles.d/skerry.conf <deploy/systemd/tmpfiles.conf

bin/skerry completion bash | put 0644 share/bash-completion/completions/skerry
bin/skerry completion fish | put 0644 share/fish/vendor_completions.d/skerry.fish
bin/skerry completion zsh | put 0644 "share/zsh/$([ "$prefix" = /usr ] && echo vendor-completions || echo site-functions)/_skerry"

put_folder docs share/doc/skerry
put 0644 share/doc/skerry/LICENSE <LICENSE
deploy/package/licences.sh | put 0644 share/doc/skerry/THIRD-PARTY
put 0644 share/skerry/skerry.yaml <deploy/skerry.yaml
put_folder deploy/monitoring share/skerry/monitoring
