//go:build unix

package gitsync

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestMain(m *testing.M) {
	os.Setenv("GIT_CONFIG_GLOBAL", os.DevNull)
	os.Setenv("GIT_CONFIG_NOSYSTEM", "1")
	os.Unsetenv("GIT_AUTHOR_NAME")
	os.Exit(m.Run())
}

// A folder is a Machine whose home is a directory of this host.
type folder string

func (f folder) Run(ctx context.Context, args []string, env map[string]string) (string, error) {
	var stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, args[0], args[1:]...)
	cmd.Dir, cmd.Stderr = string(f), &stderr
	for name, value := range env {
		cmd.Env = append(cmd.Environ(), name+"="+value)
	}
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, &stderr)
	}
	return string(out), nil
}

func (f folder) Upload(_ context.Context, path string, content io.Reader) error {
	data, err := io.ReadAll(content)
	path = filepath.Join(string(f), path)
	return cmp.Or(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, data, 0o644))
}

func (f folder) Open(_ context.Context, path string) (io.ReadCloser, error) {
	return os.Open(filepath.Join(string(f), path))
}

// A rig is a user's directory, and the machine that it was last sent to.
type rig struct {
	*testing.T
	// dir is in outside, which is $OUTSIDE in scripts.
	dir, outside string
	machine      Machine
	project      Project
	capture      Capture
}

// helpers are for every script.
const helpers = `
commit() { git add -A && git commit -q --allow-empty -m "$1"; }
put() { mkdir -p "$(dirname "./$1")" && printf '%s\n' "${2:-$1}" >"./$1"; }
hook() { put "$1" "#!/bin/sh
touch $OUTSIDE/ran" && chmod +x "$1"; }
`

// newRig runs a script in a new repository with one commit.
func newRig(t *testing.T, script string) *rig {
	return newEmptyRig(t, "git init -qb main; put a; put b; put .gitignore '*.env'; commit first\n"+script)
}

func newEmptyRig(t *testing.T, script string) *rig {
	t.Parallel()
	r := &rig{T: t, outside: t.TempDir()}
	r.dir = filepath.Join(r.outside, "my: project")
	r.check(os.Mkdir(r.dir, 0o755))
	r.host(script)
	return r
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) equal(got, want any) {
	r.Helper()
	if fmt.Sprintf("%#v", got) != fmt.Sprintf("%#v", want) {
		r.Errorf("got  %#v\nwant %#v", got, want)
	}
}

func (r *rig) refused(err error, cause string) {
	r.Helper()
	if err == nil || !strings.Contains(err.Error(), cause) {
		r.Errorf("got %v, want an error with %q", err, cause)
	}
}

func (r *rig) shell(dir, script string, env ...string) string {
	r.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command("sh", "-ec", helpers+script)
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), append(env, "OUTSIDE="+r.outside, "GIT_OPTIONAL_LOCKS=0")...)
	out, err := cmd.Output()
	if err != nil {
		r.Fatalf("%s: %v\n%s%s", script, err, out, &stderr)
	}
	return strings.TrimSuffix(string(out), "\n")
}

func (r *rig) host(script string) string {
	r.Helper()
	return r.shell(r.dir, script, "GIT_AUTHOR_NAME=User", "GIT_COMMITTER_NAME=User", "EMAIL=user@example.com",
		"GIT_ALLOW_PROTOCOL=file")
}

func (r *rig) guest(script string) string {
	r.Helper()
	return r.shell(filepath.Join(r.home(), Dir), script)
}

func (r *rig) home() string { return filepath.Join(r.outside, "home") }

// state is all of a repository that neither direction may change.
func (r *rig) state() string {
	r.Helper()
	return r.host(`find . "$(git rev-parse --git-dir)" "$(git rev-parse --git-common-dir)" \
		\( -name objects -o -name 'result*' \) -prune -o -type f -exec cksum {} + | sort -u`)
}

// send starts from the last send's snapshot, if there is one. It returns the bytes that it took.
func (r *rig) send(include ...string) int {
	r.Helper()
	before := r.state()
	var err error
	r.project, err = Open(r.Context(), r.dir)
	r.check(err)
	r.capture, err = r.project.Capture(r.Context(), include)
	r.check(err)
	r.shell(r.outside, "rm -rf home; mkdir -p saved; mv saved home")
	r.machine = folder(r.home())
	var count bytes.Buffer
	_, err = r.capture.Send(r.Context(), r.machine, &count)
	r.check(err)
	r.shell(r.outside, "cp -a home saved")
	r.check(r.capture.CheckOut(r.Context(), r.machine, &count))
	r.equal(r.state(), before)
	return count.Len()
}

// tryFetch makes the branch "result".
func (r *rig) tryFetch(opts FetchOptions) (Result, error) {
	r.Helper()
	before := r.state()
	opts.Manifest, opts.Count = r.capture.Manifest(), cmp.Or[io.Writer](opts.Count, io.Discard)
	opts.Branch, opts.MaxBytes = cmp.Or(opts.Branch, "result"), cmp.Or(opts.MaxBytes, 1<<30)
	result, err := r.project.Fetch(r.Context(), r.machine, opts)
	r.equal(r.state(), before)
	r.host("git fsck --no-dangling; test ! -e $OUTSIDE/ran")
	return result, err
}

func (r *rig) fetch() Result {
	r.Helper()
	result, err := r.tryFetch(FetchOptions{})
	r.check(err)
	return result
}

// work is a whole run.
func (r *rig) work(script string) Result {
	r.Helper()
	r.send()
	r.guest(script)
	return r.fetch()
}

// log lists the branch's commits that HEAD lacks, oldest first, each with its changes.
func (r *rig) log() string {
	r.Helper()
	return strings.Join(strings.Fields(r.host(`git log --reverse --first-parent --no-renames --name-status \
		--format='[%<(12,trunc)%s]' result $(git rev-parse -q --verify ^HEAD)`)), " ")
}

// The first words of our own commits, as log shows them.
const (
	usersCommit     = "[Uncommitte..]"
	leftoversCommit = "[Changes th..]"
)

// sameState checks that git sees the same on both sides.
func (r *rig) sameState() {
	r.Helper()
	const look = `git status --porcelain=v2 --branch --untracked-files=all; git ls-files --stage; git diff --binary`
	r.equal(r.guest(look), r.host(look))
	r.guest("git fsck --no-dangling")
}

func (r *rig) guestHas(content string) bool {
	r.Helper()
	return strings.Contains(r.guest("git cat-file --batch-all-objects --batch; grep -r '' $OUTSIDE/home"), content)
}
