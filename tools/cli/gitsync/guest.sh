# shellcheck shell=sh
# The sandbox's side of package gitsync. The arguments are one of the functions below, and its own.
# It runs in any image with git, so it keeps to POSIX. manifest.go describes a manifest.
set -eu

project=$PWD/skerry-work
staging=$PWD/.skerry-work
sent=refs/skerry/sent
tab=$(printf '\t')
export LC_ALL=C GIT_DEFAULT_REF_FORMAT=files GIT_NO_REPLACE_OBJECTS=1

if ! command -v git >/dev/null; then
	echo "the sandbox's image has no git; install git in its template, or choose another" >&2
	exit 1
fi

git() {
	command git -c core.hooksPath=/dev/null -c core.fsmonitor= -c core.safecrlf=false -c core.splitIndex=false "$@"
}

# init DIR HASH
init() {
	[ "$2" = sha1 ] || export GIT_DEFAULT_HASH="$2"
	git init -q --template= "$1"
	if [ "$2" != sha1 ] && [ "$(git -C "$1" rev-parse --show-object-format)" != "$2" ]; then
		echo "the sandbox's git cannot read a repository with $2; it needs version 2.29 or later" >&2
		exit 1
	fi
	mkdir -p "$1/.git/hooks" "$1/.git/info"
}

# restore MANIFEST NAME... writes files of the git directory.
restore() {
	from=$1
	shift
	for name; do
		git cat-file blob "$from:$name" >"$GIT_DIR/$name.new"
		mv "$GIT_DIR/$name.new" "$GIT_DIR/$name"
		[ -s "$GIT_DIR/$name" ] || rm "$GIT_DIR/$name"
	done
}

# offer KEY says what an earlier run has sent.
offer() {
	export GIT_DIR="$staging/$1/.git"
	[ -e "$GIT_DIR/$sent" ] || return 0
	echo "manifest $(git rev-parse $sent)"
	echo "shallow $(git rev-parse $sent:shallow)"
	git rev-list -n 100 $sent | sed 's/^/object /'
	git for-each-ref --format='%(objecttype) %(objectname)' refs/tags | sed -n 's/^tag /object /p'
}

# receive KEY HASH MANIFEST takes the uploaded pack, and drops all that the manifest does not lead to.
# The command must not find what the user has since ignored, or taken out of the history.
receive() {
	[ -d "$staging/$1" ] || init "$staging/$1" "$2"
	export GIT_DIR="$staging/$1/.git"
	packs=$GIT_DIR/objects/pack
	git index-pack --stdin --fix-thin <"$staging/$1.pack" >/dev/null
	rm "$staging/$1.pack"
	restore "$3" shallow

	# History is in packs that are kept as they are, so a run costs only what it adds.
	history=$(git rev-parse "$3^@")
	kept=
	if [ -e "$GIT_DIR/$sent" ] && [ "$(git rev-parse $sent:shallow)" = "$(git rev-parse "$3:shallow")" ]; then
		kept=$(git rev-parse "$sent^@")
	fi
	# shellcheck disable=SC2086
	if [ -z "$kept" ] || [ -n "$(git rev-list -n 1 $kept --not $history)" ] || [ "$(ls "$packs" | wc -l)" -gt 150 ]; then
		kept=
		rm -f "$packs"/*.keep
	fi
	pack=$({
		for commit in $history; do echo "$commit"; done
		for commit in $kept; do echo "^$commit"; done
	} | git pack-objects -q --revs --window=0 --delta-base-offset --honor-pack-keep --non-empty "$packs/pack")
	[ -z "$pack" ] || : >"$packs/pack-$pack.keep"

	restore "$3" HEAD packed-refs
	git update-ref $sent "$3"
	git repack -adqn --window=0
}

# check_out KEY PATH makes a repository and its working tree what the user has. Its parent comes first.
check_out() {
	dir=$project/$(printf %b "$2")
	[ "$2" != ./ ] || rm -rf "$project"
	mkdir -p "$dir"
	mv "$staging/$1/.git" "$dir.git"
	cd "$dir"
	export GIT_DIR="$dir.git" GIT_WORK_TREE="$dir"
	git config user.name Skerry
	git config user.email skerry@localhost
	# LFS would keep a new file's content here, and commit only a pointer to it.
	for step in clean smudge process; do git config "filter.lfs.$step" ''; done
	git config filter.lfs.required false

	git read-tree --reset -u $sent:files
	git read-tree --reset $sent:index
	git cat-file blob $sent:conflicts | git update-index -z --index-info
	if [ "$(git cat-file -s $sent:intents)" != 0 ]; then
		git cat-file blob $sent:intents | git --literal-pathspecs add -Nf --pathspec-from-file=- --pathspec-file-nul
	fi
	restore $sent MERGE_HEAD MERGE_MSG MERGE_MODE
	if [ "$(git cat-file -s $sent:submodules)" != 0 ]; then
		git config submodule.active .
	fi
}

# finish unpacks the ignored files that were asked for, and removes the submodules of earlier runs.
finish() {
	[ ! -e "$staging/included.tar" ] || tar -xf "$staging/included.tar" -C "$project"
	rm -rf "$staging"
}

# add_nested lets git add the files of repositories that are no submodules. See captureFiles.
add_nested() {
	empty=$(git hash-object -w --stdin </dev/null)
	for _ in 1 2 3 4 5 6 7 8; do
		git ls-files --others --exclude-standard |
			sed -n "s|^\\(.*/\\)\\(\"\\{0,1\\}\\)\$|100644 $empty$tab\\1.skerry-placeholder\\2|p" >"$scratch/nested"
		[ -s "$scratch/nested" ] || break
		git update-index --index-info <"$scratch/nested"
	done
}

# keep_untouched TREE undoes what `git add` has made of files that are byte for byte as they were sent.
# It converts one that was committed with CRLF before an attribute called it text.
keep_untouched() {
	git diff-index --cached --diff-filter=M "$1" | sed -n '/^:100... 100... /p' >"$scratch/modified"
	cut -f 2 "$scratch/modified" | git hash-object --no-filters --stdin-paths | paste - "$scratch/modified" |
		sed -n "s/^\\([0-9a-f]*\\)$tab:[0-7]* \\([0-7]*\\) \\1 [0-9a-f]* M$tab/\\2 \\1$tab/p" |
		git update-index --index-info
}

# collect KEY PATH HASH MANIFEST KNOWN... packs HEAD and the working tree, without the KNOWN commits' objects.
# It changes nothing in the repository, where the command may still be at work.
collect() {
	key=$1 dir=$project/$(printf %b "$2") manifest=$4
	if [ ! -e "$dir.git" ]; then
		[ "$2" = ./ ] || return 0
		init "$dir" "$3"
	fi
	shift 4
	cd "$dir"
	mkdir -p "$staging"
	scratch=$(mktemp -d "$staging/XXXXXX")
	trap 'rm -rf "$scratch"' EXIT
	export GIT_DIR="$dir.git" GIT_WORK_TREE="$dir"
	real=$(git rev-parse --absolute-git-dir)
	mkdir -p "$scratch/objects/info" "$scratch/objects/pack"
	ln -s "$real/objects" "$scratch/borrowed"
	echo "$scratch/borrowed" >"$scratch/objects/info/alternates"
	[ ! -e "$real/index" ] || cp -p "$real/index" "$scratch/index"
	export GIT_OBJECT_DIRECTORY="$scratch/objects" GIT_INDEX_FILE="$scratch/index"

	head=$(git rev-parse -q --verify 'HEAD^{commit}') || head=
	git cat-file -e "$manifest" 2>/dev/null || manifest=
	add_nested
	status=0
	git -c core.sparseCheckout=false add --all --ignore-errors 2>"$scratch/errors" || status=$?
	if [ $status != 0 ]; then
		[ $status = 1 ] || { cat "$scratch/errors" >&2 && exit 1; }
		echo "unreadable $(sed -n '/^error/{p;q;}' "$scratch/errors")"
	fi
	[ -z "$manifest" ] || keep_untouched "$manifest:files"
	files=$(git write-tree)

	{
		for wanted in $head $files; do echo "$wanted"; done
		if [ -n "$manifest" ] && [ "${1:-}" != "$manifest" ]; then echo "$manifest"; fi
		for known; do
			if git cat-file -e "$known" 2>/dev/null; then git rev-parse "^$known" --not "$known^@"; fi
		done
	} >"$scratch/revisions"
	git -c pack.useSparse=false pack-objects -q --revs --thin --shallow --delta-base-offset --stdout \
		<"$scratch/revisions" >"$scratch/pack"
	mv "$scratch/pack" "$staging/$key.result"

	echo "files $files"
	[ -z "$head" ] || echo "head $head"
	# shellcheck disable=SC2086
	elsewhere=$(git rev-list -n 1 --branches '--glob=refs/stas[h]' --not $head $manifest)
	if [ -n "$elsewhere" ] || [ "$(git worktree list --porcelain | grep -c '^worktree ')" -gt 1 ]; then
		echo elsewhere
	fi
}

"$@"
