//go:build unix

package gitsync

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

const dirty = `put a staged; git add a; put a unstaged; rm b; put untracked; put intent; git add -N intent`

func TestTheUsersChangesAreToldApart(t *testing.T) {
	r := newRig(t, dirty)
	r.send()
	r.sameState()
	r.guest("put one; git add one; git commit -qm one; put two; commit two; put left")
	result := r.fetch()
	r.equal(r.log(), usersCommit+" M a D b A intent A untracked [one ] A one [two ] A two "+leftoversCommit+" A left")
	base := r.host("git rev-parse result~3")
	r.equal(result, Result{Branch: "result", Base: base, Uncommitted: true, Commits: 2, Files: 3})

	r.host("git branch -qD result")
	_, err := r.tryFetch(FetchOptions{Mixed: true})
	r.check(err)
	r.equal(r.host("git rev-parse result~"), r.guest("git rev-parse HEAD"))
}

func TestCommitsOnACleanTreeKeepTheirIDs(t *testing.T) {
	r := newRig(t, "")
	r.work("git checkout -qb side; put one; commit one; git checkout -q main; put two; commit two; git merge -q side -m m")
	r.equal(r.host("git rev-parse result"), r.guest("git rev-parse HEAD"))
	r.equal(r.fetch().Branch, "result-2")
}

func TestNoChangeGivesNoBranch(t *testing.T) {
	r := newRig(t, dirty)
	r.equal(r.work("put built.env").Branch, "")
	_, err := r.tryFetch(FetchOptions{Always: true})
	r.check(err)
	r.equal(r.log(), usersCommit+" M a D b A intent A untracked")
}

func TestAnAmendStillShowsTheCommandsChanges(t *testing.T) {
	r := newRig(t, "put a mine")
	result := r.work("put new; git add new; git commit -q --amend -m amended")
	r.equal(r.host("git diff --name-only "+result.Base+" result; git rev-parse result^2"), "new\n"+result.Base)
}

func TestKindsOfRepository(t *testing.T) {
	const clone = `git init -qb main ../origin; (cd ../origin; put a old; commit 1; put a; commit 2; put b; commit 3
		git config uploadpack.allowFilter true); git clone -q "file://$OUTSIDE/origin" . `
	const first = "git init -qb main; put a; commit first; "
	for name, script := range map[string]string{
		"no commits":      "git init -qb trunk; put a; git add a",
		"detached":        first + "git checkout -q --detach",
		"SHA-256":         "git init -q --object-format=sha256; put a; commit first",
		"shallow":         clone + "--depth=2; git branch --unset-upstream",
		"partial":         clone + "--filter=blob:none; git branch --unset-upstream",
		"linked worktree": `git init -q ../main; cd ../main; put a; commit first; git worktree add -qb side "$OLDPWD"`,
		"split index":     first + "git config core.splitIndex true; git update-index --split-index",
		"replaced commit": first + "git replace HEAD $(git commit-tree -m other HEAD^{tree})",
		"odd branch":      first + `git checkout -qb "$(printf 'é/\377$(x)')"`,
	} {
		t.Run(name, func(t *testing.T) {
			r := newEmptyRig(t, script)
			r.host("put mine")
			r.send()
			r.sameState()
			r.guest("put one; commit one; put left")
			r.fetch()
			r.equal(strings.Replace(r.log(), " A a ", " ", 1), usersCommit+" A mine [one ] A one "+leftoversCommit+" A left")
		})
	}
}

func TestAUserWithoutAName(t *testing.T) {
	r := newRig(t, "git config user.useConfigOnly true; put mine")
	r.work("put new")
	r.equal(r.host("git log --format=%an -2 result"), "Skerry\nSkerry")
}

func TestAnEmptyRepository(t *testing.T) {
	r := newEmptyRig(t, "git init -q")
	r.equal(r.work("true").Branch, "")
	r.work("put new")
	r.equal(r.log(), leftoversCommit+" A new")
}

func TestASparseCheckoutIsSentWhole(t *testing.T) {
	r := newRig(t, "put in/x; put out/y; commit second; git sparse-checkout set --sparse-index in; put new/z")
	r.work("cat out/y >copy")
	r.equal(r.log(), usersCommit+" A new/z "+leftoversCommit+" A copy")
}

func TestAMergeInProgress(t *testing.T) {
	r := newRig(t, `git checkout -qb side; put a theirs; put c; commit theirs; git checkout -q main; put a ours
		commit ours; git merge side || true`)
	r.send()
	r.sameState()
	r.guest("put a both; git add a; git commit -q --no-edit")
	r.fetch()
	r.equal(r.host("git show result:a; git rev-parse result^2; git log -1 --format=%s result"),
		r.host(`echo both; git rev-parse side; echo "Merge branch 'side'"`))
}

func TestKindsOfFile(t *testing.T) {
	const make = `for name in -rf 'a b ' '"q"' 'back\slash' '*' ':(top)x' "$(printf 'new\nline')" "$(printf '\377\033[2J')"
		do put "$1$name" "$1"; done; ln -s /etc/passwd "$1link"; ln -s missing "$1dangling"; put "$1run"; chmod +x "$1run"`
	r := newRig(t, "set -- ./; "+make)
	r.send()
	r.sameState()
	r.guest("set -- new/; " + make + "; chmod +x a; chmod -x run; rm b; put b/now-a-directory; printf 2 >>'a b '")
	r.fetch()
	r.equal(r.host("git rev-parse result^{tree}"), r.guest("git add -A; git write-tree"))
}

func TestLineEnds(t *testing.T) {
	r := newRig(t, `printf 'x\r\n' >old.txt; commit 'before the attributes'; touch -t 200001010000 old.txt; git add old.txt
		printf '*.txt text\n*.bat text eol=crlf\n' >.gitattributes; printf 'x\r\n' >run.bat; commit attributes
		git config core.autocrlf true; git config core.safecrlf true; printf 'a\r\n' >a; printf 'y\r\n' >mine`)
	r.send()
	r.equal(r.guest("cat run.bat mine; touch old.txt; printf 'z\\r\\n' >>run.bat"), "x\r\ny")
	r.fetch()
	r.equal(r.log(), usersCommit+" A mine "+leftoversCommit+" M run.bat")
	r.equal(r.host("git show result:run.bat"), "x\nz")
}

func TestTheSandboxGetsWhatFiltersStore(t *testing.T) {
	r := newRig(t, `git config filter.lfs.clean 'echo pointer; cksum'; put .gitattributes '*.bin filter=lfs'
		put big.bin content; commit big; put new.bin 'other content'`)
	r.send()
	r.equal(r.guest("head -qn 1 big.bin new.bin; put made.bin whole"), "pointer\npointer")
	r.host(`git config filter.lfs.clean "touch $OUTSIDE/ran"; git config filter.lfs.smudge "touch $OUTSIDE/ran"`)
	r.fetch()
	r.equal(r.log(), usersCommit+" A new.bin "+leftoversCommit+" A made.bin")
	r.equal(r.host("git cat-file blob result:made.bin"), "whole")
}

func TestASubdirectory(t *testing.T) {
	const name = "s\xffb \\n\n"
	r := newRig(t, "put built.env/x")
	r.check(os.Mkdir(filepath.Join(r.dir, name), 0o755))
	r.send()
	project, err := Open(t.Context(), filepath.Join(r.dir, name))
	r.check(err)
	inside := folder(filepath.Join(r.home(), Dir))
	_, err = inside.Run(t.Context(), project.Command([]string{"cp", "../a", "a $copy"}), nil)
	r.check(err)
	r.fetch()
	r.equal(r.host("git diff -z --name-only HEAD result"), name+"/a $copy\x00")

	for dir, cause := range map[string]string{
		r.outside: "git init", r.dir + "/.git": "working tree",
		r.dir + "/a": "not a directory", r.dir + "/built.env": "ignores",
	} {
		_, err := Open(t.Context(), dir)
		r.refused(err, cause)
	}
}

func TestSubmodules(t *testing.T) {
	r := newRig(t, `git init -q ../lib; (cd ../lib; put l; commit lib)
		for at in 'deps/l b' quiet absent; do git submodule -q add "$OUTSIDE/lib" "$at"; done; commit submodules
		git submodule -q deinit absent; put 'deps/l b/mine'`)
	r.send()
	r.sameState()
	r.guest("cd 'deps/l b'; put one; git add one; git commit -qm one; put left; cd ../..; commit bump")
	result := r.fetch()
	r.equal(result.Submodules, []string{"deps/l b"})
	r.equal(len(result.LeftBehind), 0)
	links := r.host("git rev-parse 'result:deps/l b' 'result~:deps/l b'")
	r.equal(links, r.host("cd deps/*; git rev-parse result result~"))
	r.dir += "/deps/l b"
	r.equal(r.log(), usersCommit+" A mine [one ] A one "+leftoversCommit+" A left")
}

func TestRepositoriesInsideTravelAsFiles(t *testing.T) {
	r := newRig(t, "git init -q inner; put inner/x; git init -q inner/deeper; put inner/deeper/y")
	r.work(`git init -q 'mad"e'; put 'mad"e/z'; git init -q 'mad"e/in'; put 'mad"e/in/w'`)
	r.equal(r.log(), usersCommit+" A inner/deeper/y A inner/x "+leftoversCommit+` A "mad\"e/in/w" A "mad\"e/z"`)
}

func TestWorkThatDoesNotFitABranchIsReported(t *testing.T) {
	for script, want := range map[string]string{
		"put a new; git stash -q":                                  "a stash",
		"git checkout -qb side; commit side; git checkout -q main": "not checked out",
		"git worktree add -q ../other":                             "another worktree",
		"put .GIT/x; put new":                                      "could not add",
		"git init -q in; git -C in -c user.name=a -c user.email=a commit -qm a --allow-empty; commit link": `"in"`,
	} {
		t.Run(want, func(t *testing.T) {
			r := newRig(t, "")
			if left := r.work(script).LeftBehind; len(left) != 1 || !strings.Contains(left[0], want) {
				t.Errorf("got %q", left)
			}
		})
	}
}

func TestFilesOutliveTheSandboxsRepository(t *testing.T) {
	r := newRig(t, "put mine")
	r.work("rm -rf .git; put new")
	r.equal(r.log(), usersCommit+" A mine "+leftoversCommit+" A new")
}

func TestTheUserWorksOnMeanwhile(t *testing.T) {
	r := newRig(t, "put mine")
	r.send()
	r.guest("put new")
	r.host("rm mine; put later; commit later; git gc -q --prune=now")
	r.equal(r.project.Has(t.Context(), r.capture.Manifest()), false)
	r.fetch()
	r.equal(r.log(), usersCommit+" A mine "+leftoversCommit+" A new")
}

func TestWhatStaysHome(t *testing.T) {
	r := newRig(t, `git tag -am release v1; git checkout -qb private; put p CANARY; commit private; git checkout -q main
		put a CANARY-stash; git stash -q; put .env CANARY; put local CANARY; echo local >>.git/info/exclude
		git remote add origin https://me:CANARY@example.com/x; git config user.name CANARY; git config user.email CANARY
		put .git/hooks/pre-push CANARY; hook .git/hooks/post-index-change; hook .git/hooks/reference-transaction
		hook .git/monitor; git config core.fsmonitor .git/monitor`)
	r.send()
	r.equal(r.guestHas("CANARY"), false)
	r.equal(r.guest("git describe; put new"), "v1")
	_, err := r.project.Fetch(t.Context(), r.machine, FetchOptions{
		Manifest: r.capture.Manifest(), Branch: "result", MaxBytes: 1 << 20, Count: new(strings.Builder),
	})
	r.check(err)
	r.host("test ! -e $OUTSIDE/ran; git cat-file -e result:new")
}

func TestIncludedFilesGoOnceAndNeverReturn(t *testing.T) {
	r := newRig(t, "put dir/a.env CANARY; put b.env other")
	r.send("dir")
	r.equal(r.guest("cat dir/a.env; test ! -e b.env; put new; git add -f .; commit all"), "CANARY")
	r.fetch()
	r.equal(r.log(), "[all ] A new")
	r.send()
	r.equal(r.guestHas("CANARY"), false)
	_, err := r.project.Capture(t.Context(), []string{"a"})
	r.refused(err, "no ignored file")
}

func TestASecondRunSendsOnlyWhatChanged(t *testing.T) {
	r := newRig(t, `head -c 500000 /dev/urandom >tracked; commit big; git tag -am v1 v1
		head -c 500000 /dev/urandom >untracked`)
	if first := r.send(); first < 1e6 {
		t.Fatalf("the first run sent %d bytes", first)
	}
	r.equal(r.send(), 0)
	for _, change := range []string{
		"echo more >>tracked; echo more >>untracked",
		"commit all",
		"put secret CANARY",
		"put .git/info/exclude secret",
		"put a CANARY; commit oops",
		"git reset -q --hard HEAD~; put a; commit rewritten; git reflog expire --expire=all --all; git gc -q --prune=now",
		"git rev-parse HEAD >.git/shallow",
		"rm .git/shallow",
	} {
		r.host(change)
		sent := r.send()
		t.Logf("%d bytes after %s", sent, change)
		if sent > 3000 && change != "rm .git/shallow" {
			t.Errorf("%d bytes were sent after %s", sent, change)
		}
		r.sameState()
		r.equal(r.guestHas("CANARY"), strings.Contains(change, "CANARY"))
	}
	var received strings.Builder
	r.guest("echo more >>tracked")
	_, err := r.tryFetch(FetchOptions{Count: &received})
	r.check(err)
	r.equal(received.Len() < 3000, true)
}

func TestBranchNames(t *testing.T) {
	r := newRig(t, "git branch a/b; git checkout -q --orphan unborn")
	project, err := Open(t.Context(), r.dir)
	r.check(err)
	r.check(project.CheckBranch(t.Context(), "a/c"))
	for _, taken := range []string{"main", "Main", "a", "a/b/c", "unborn"} {
		r.refused(project.CheckBranch(t.Context(), taken), "exists")
	}
	for _, invalid := range []string{"", "HEAD", "-f", "a b", "../tags/x", "x//y", "@{-1}"} {
		r.refused(project.CheckBranch(t.Context(), invalid), "cannot name")
	}
}

func TestFixtures(t *testing.T) {
	storedtest.Each(t, "work-manifest", ManifestFormat, func(t *testing.T, dir string) {
		r := &rig{T: t, dir: t.TempDir(), outside: t.TempDir()}
		r.host("git init -qb main; put a; put b; commit first; " + dirty)
		r.send()
		r.guest("git bundle create -q " + dir + "/sent.bundle refs/skerry/sent")
	}, func(t *testing.T, dir string) {
		r := &rig{T: t, dir: t.TempDir(), outside: t.TempDir()}
		r.host("git init -q; mkdir -p $OUTSIDE/home/skerry-work")
		manifest := r.guest("git init -q; git fetch -q " + dir + `/sent.bundle refs/skerry/sent:refs/skerry/sent
			git reset -q refs/skerry/sent^; git read-tree --reset -u refs/skerry/sent:files; put new
			git rev-parse refs/skerry/sent`)
		r.project, r.machine = Project{Root: r.dir}, folder(r.home())
		r.capture.parts = []part{{manifest: manifest}}
		r.fetch()
		r.equal(r.log(), "[first ] A a A b "+usersCommit+" M a D b A intent A untracked "+leftoversCommit+" A new")
	})
}
