#!/usr/bin/env bash
# Usage: cached.sh SOURCE DEST [ARCH]
#
# Runs SOURCE/build.sh once for each distinct content of the folder SOURCE,
# keeps the result in the user's cache, and points the link DEST at it. ARCH is
# passed on, and is only for another architecture than this host's. If $BASE_IMAGE
# is set, it is the link to the image on which this one is built.
#
# Several run at once, so the output of each goes to a log, whose end is shown if it fails.
set -euo pipefail
source=$1 dest=$2 arch=${3:-}
cache=${SKERRY_BUILD_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/skerry}

name=$(basename "$source")${arch:+-$arch}
hash=$(cd "$source" && find -L . -type f -print0 | LC_ALL=C sort -z | xargs -0 sha256sum | sha256sum | cut -c1-16)
[ -z "${BASE_IMAGE:-}" ] || hash=$(echo "$hash $(basename "$(realpath "$BASE_IMAGE")")" | sha256sum | cut -c1-16)
built=$cache/$name-$hash

mkdir -p "$cache" "$(dirname "$dest")"
exec 9>"$built.lock"
flock 9
# Built in place, since a virtual environment cannot be moved; .done marks it whole.
if [ ! -e "$built/.done" ]; then
	echo "$name: building, only this once; its log is $built.log"
	rm -rf "$built"
	if ! "$source/build.sh" "$built" ${arch:+"$arch"} >"$built.log" 2>&1 9>&-; then
		printf '%s: FAILED. The end of %s:\n%s\n' "$name" "$built.log" "$(tail -n 30 "$built.log")" >&2
		exit 1
	fi
	touch "$built/.done"
	echo "$name: built in ${SECONDS}s"
fi
ln -sfn "$built" "$dest"
