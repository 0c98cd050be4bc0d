#!/usr/bin/env bash
# Prints the licences and notices of all that is built into Skerry's programs.
set -euo pipefail
cd "$(dirname "$0")/../.."
shopt -s nullglob nocaseglob
engines=(.tools/engines*/NOTICE) libc=(.tools/libc*/NOTICE) # the same for each architecture

echo "Skerry's programs contain xterm.js, QuickJS, Sucrase, Monty, its C library and these Go modules. For gVisor and Debian, see the NOTICE files in lib/skerry."
printf '\n\n======== xterm.js\n\n%s\n' "$(<.tools/xterm/LICENSE.txt)"
printf '\n\n%s\n' "$(<"${engines[0]}")" "$(<"${libc[0]}")" "$(<sdk/js/dist/LICENSES.txt)"
{
	echo "std $(go env GOVERSION GOROOT | paste -sd' ')"
	# Only this repository's own modules are replaced.
	CGO_ENABLED=0 go list -deps -f '{{with .Module}}{{if not (or .Main .Replace)}}{{.Path}} {{.Version}} {{.Dir}}{{end}}{{end}}' \
		./tools/skerry ./node/guest/skerry-guest ./node/worker/skerry-worker
} | LC_ALL=C sort -u | while read -r module version dir; do
	printf '\n\n======== %s %s\n\n' "$module" "$version"
	for file in "$dir"/{licen[cs]e,copying,notice}*; do
		[ ! -f "$file" ] || printf '%s\n' "$(<"$file")"
	done
done
