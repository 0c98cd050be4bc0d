//go:build unix

package gitsync

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// A liar gives a prepared answer in place of guest.sh's.
type liar struct {
	folder
	answer string
}

func (l liar) Run(context.Context, []string, map[string]string) (string, error) { return l.answer, nil }

// lie runs a script that sets head, and perhaps files, and offers every object that it has made.
func (r *rig) lie(script string) {
	r.Helper()
	r.send()
	answer := r.guest(`
		blob=$(echo x | git hash-object -w --stdin)
		files=$(git rev-parse HEAD^{tree})
		tree() { printf '%s %s %s\t%b\0' "$@" | git mktree -z --missing; }
		inside() { tree 040000 tree "$(tree 100755 blob "$blob" "$2")" "$1"; }
		on_head() { git commit-tree -p HEAD -m m "$1"; }
		` + script + `
		mkdir ../.skerry-work
		find .git/objects/?? -type f | tr -d / | cut -c 12- |
			git pack-objects -q --stdout >../.skerry-work/` + keyOf(".") + `.result
		echo "head $head"; echo "files $files"`)
	r.machine = liar{folder(r.home()), answer}
}

func TestBadResultsAreRefusedWhole(t *testing.T) {
	cases := map[string][2]string{
		"a .git among the files": {"head=$(git rev-parse HEAD); files=$(inside .git config)", "hasDotgit"},
		"a .git in an old commit": {
			"head=$(git commit-tree -p $(on_head $(inside x .git)) -m m $files)", "hasDotgit",
		},
		"a parent directory": {"head=$(on_head $(inside .. x))", "hasDotdot"},
		"a name twice":       {"head=$(on_head $(tree 120000 blob $blob x 040000 tree $files x))", "duplicateEntries"},
		"a linked .gitmodules": {
			"head=$(on_head $(tree 120000 blob $blob .gitmodules))", "gitmodulesSymlink",
		},
		"a missing object": {"head=$(on_head $(tree 100644 blob $(echo y | git hash-object --stdin) y))", "refuse"},
		"a broken commit": {
			`head=$(printf 'tree %s\n\nm\n' $files | git hash-object -w -t commit --literally --stdin)`, "missingAuthor",
		},
		"an option for an ID": {"head=--output=$OUTSIDE/ran", "in place of a commit"},
		"a ref for an ID":     {"head=refs/stash", "in place of a commit"},
		"a blob for a commit": {"head=$blob", "in place of a commit"},
		"a large pack": {
			"head=$(git rev-parse HEAD); head -c 2000000 /dev/urandom | git hash-object -w --stdin >&2", "too large",
		},
		"a file that inflates":  {"head -c 2000000 /dev/zero >z; commit z; head=$(git rev-parse HEAD)", "too large"},
		"one file a great deal": {"head -c 600000 /dev/zero | tee y >z; commit z; head=$(git rev-parse HEAD)", "too large"},
	}
	for _, name := range []string{".GIT", "git~1", ".git. ", `.g\0342\0200\0214it`, `x\\.git`, ".git::$DATA"} {
		cases[name] = [2]string{fmt.Sprintf("head=$(on_head $(inside '%s' config))", name), "hasDotgit"}
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			// The user's own leniency does not count.
			r := newRig(t, "git config fsck.hasDotgit ignore; git config fetch.fsck.hasDotgit ignore")
			r.lie(c[0])
			const look = "git for-each-ref; find .git/objects -type f | sort"
			before := r.host(look)
			_, err := r.tryFetch(FetchOptions{MaxBytes: 1 << 20})
			r.refused(err, c[1])
			r.equal(r.host(look), before)
		})
	}
}

func TestACutPackIsRefused(t *testing.T) {
	r := newRig(t, "")
	r.lie("put new; commit new; head=$(git rev-parse HEAD)")
	r.check(os.Truncate(filepath.Join(r.home(), stagingDir, keyOf(".")+".result"), 100))
	_, err := r.tryFetch(FetchOptions{})
	r.refused(err, "early EOF")
}

func TestAListingHasABound(t *testing.T) {
	var l listing
	if _, err := l.Write(make([]byte, maxListing+1)); err == nil || !l.overflowed {
		t.Error("it took more than its bound")
	}
}

func TestAFailureStopsAllLaterSteps(t *testing.T) {
	r := newRig(t, "")
	g := usersGit(&job{ctx: t.Context()}, r.dir)
	g.run("rev-parse", "-q", "--verify", "missing")
	g.ask("branch", "made")
	r.equal(errors.As(g.err, new(*gitError)), true)
	r.equal(r.host("git branch --list made"), "")
}

func TestOnlyTheBranchAndItsObjectsArrive(t *testing.T) {
	r := newRig(t, "")
	r.work(`put new; commit new; git tag -am t v9; git notes add -m note; git update-ref refs/remotes/origin/main HEAD
		git replace HEAD~ HEAD; hook .git/hooks/post-checkout; git config core.pager "touch $OUTSIDE/ran"`)
	r.equal(r.host("git for-each-ref --format='%(refname)'"), "refs/heads/main\nrefs/heads/result")

	r.lie("put new; commit new; head=$(git rev-parse HEAD)")
	r.fetch()
	r.host("! git cat-file -e $(echo x | git hash-object --stdin)")
}

func TestWhatGitWouldRunIsHeld(t *testing.T) {
	const hooks = "put tools/hooks/README; commit hooks; git config core.hooksPath tools/hooks"
	for name, c := range map[string]struct{ host, guest, held string }{
		"hooksPath":        {hooks, "hook tools/hooks/post-checkout", "tools/hooks/post-checkout"},
		"another case":     {hooks, "hook Tools/HOOKS./post-checkout", "Tools/HOOKS./post-checkout"},
		"a link above it":  {hooks, "rm -r tools; hook x/hooks/post-checkout; ln -s x tools", "tools"},
		"not there yet":    {`git config core.hooksPath "$PWD/h"`, "hook h/post-checkout", "h/post-checkout"},
		"the whole tree":   {"git config core.hooksPath .", "hook post-checkout", "post-checkout"},
		"a linked hook":    {"ln -s ../../l .git/hooks/post-checkout; ln -s h l; commit l", "hook h", "h"},
		"linked hooks":     {"rm -r .git/hooks; ln -s ../h .git/hooks", "hook h/post-checkout", "h/post-checkout"},
		"a hook's script":  {calling("$(git rev-parse --show-toplevel)/s/x.sh a"), "hook s/x.sh", "s/x.sh"},
		"a missing script": {calling("./s/local"), "hook s/local", "s/local"},
		"a hook's manager": {calling("true"), "put .pre-commit-config.yaml", ".pre-commit-config.yaml"},
		"Husky": {
			"git config core.hooksPath web/.husky/_", "hook web/.husky/post-checkout", "web/.husky/post-checkout",
		},
		"an include":    {"git config include.path ../shared", "put shared '[core] fsmonitor = x'", "shared"},
		"an fsmonitor":  {"git config core.fsmonitor ./watch", "hook watch", "watch"},
		"a filter":      {"git config filter.x.smudge 'sh bin/f %f'", "hook bin/f", "bin/f"},
		"an attribute":  {"", "put d/.gitattributes '* filter=x'", "d/.gitattributes"},
		"a macro":       {"", "put .GitAttributes '[attr]m diff=x'", ".GitAttributes"},
		"submodules":    {"", "put .gitmodules '[submodule \"s\"] url = https://example.com/x'", ".gitmodules"},
		"LFS's server":  {"", "put .lfsconfig", ".lfsconfig"},
		"a repository":  {"", "git init -q --bare --template= r; put r/objects/x; put r/refs/x", "r/HEAD"},
		"its settings":  {"git init -q --bare --template= r; commit bare", "put r/config '[core] pager = x'", "r/config"},
		"ignored files": {"put my.env", "put my.env theirs; put other.env; git add -f my.env other.env", "my.env"},
		"another worktree's": {
			`git worktree add -q ../other; git config core.hooksPath "$OUTSIDE/other/h"`, "hook h/pre-commit", "h/pre-commit",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, c.host)
			result := r.work(c.guest + "; put a changed; commit one; put b changed; commit two")
			if len(result.Held) != 1 || result.Held[0].Path != c.held {
				t.Fatalf("held %q, want %s", result.Held, c.held)
			}
			// No commit has it in its place, and nothing is lost.
			r.equal(r.host("git log --diff-filter=AMT --format=%s HEAD..result -- "+c.held), "")
			r.equal(r.host("git rev-parse result:"+HeldDir+"/"+c.held+".held"), r.guest("git rev-parse HEAD:"+c.held))
			r.equal(r.host(`git checkout -q result~; git checkout -q result; git commit -q --allow-empty -m mine
				test ! -e $OUTSIDE/ran; cat a b`), "changed\nchanged")
		})
	}
}

// calling installs a hook that runs a command, and commits the script s/x.sh.
func calling(command string) string {
	return `put s/x.sh true; commit script; put .git/hooks/post-checkout '#!/bin/sh
sh ` + command + ` || true'; chmod +x .git/hooks/post-checkout`
}

func TestUncommittedHooksAreHeldToo(t *testing.T) {
	r := newRig(t, "git config core.hooksPath h")
	r.work("hook h/post-checkout; hook h/" + strings.Repeat("x", maxName))
	r.host("git checkout -q result; test ! -e $OUTSIDE/ran; test ! -e h")
	r.equal(r.host("ls "+HeldDir+"/h | grep -c held"), "2")
}

func TestASubmoduleReplacesNoIgnoredFile(t *testing.T) {
	r := newRig(t, "put my.env mine")
	r.work("git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),my.env; mkdir my.env; git commit -qm link")
	r.equal(r.host("git checkout -q result; cat my.env"), "mine")
}

func TestHarmlessChangesAreNotHeld(t *testing.T) {
	r := newRig(t, `put .gitattributes '*.bin filter=lfs'; put h/old; commit attributes; git config core.hooksPath h
		put h/mine; put logs/x.env`)
	result := r.work(`echo '*.sh text eol=lf' >>.gitattributes; put docs/head 'of a page'; put .husky/pre-commit
		put hooks/x; put logs/README; rm h/old; commit all`)
	r.equal(len(result.Held), 0)
	r.equal(r.host("git rev-parse result^{tree}"), r.guest("git rev-parse HEAD^{tree}"))
}

func TestASubmodulesHooksAreHeld(t *testing.T) {
	r := newRig(t, `git init -q ../lib; (cd ../lib; put l; commit lib); git submodule -q add "$OUTSIDE/lib" h
		commit submodule; git config core.hooksPath h`)
	result := r.work("cd h; hook post-checkout; git add .; git commit -qm hook; cd ..; commit bump")
	r.equal(len(result.Held), 1)
	r.host("git checkout -q result; git submodule -q update; git checkout -q result; test ! -e $OUTSIDE/ran")
}
