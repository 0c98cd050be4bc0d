package gitsync

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// maxNameTries is how many other names a branch is tried under.
const maxNameTries = 1000

// FetchOptions say what to bring back, and how.
type FetchOptions struct {
	// Manifest is that of the Capture which the machine was sent.
	Manifest string
	// Branch is the new branch's name. A number is added if that is taken.
	Branch string
	// Always makes the branch even if the command has changed nothing.
	Always bool
	// Mixed gives the user's uncommitted changes no commit of their own.
	Mixed bool
	// MaxBytes bounds the result of each repository, both packed and unpacked.
	MaxBytes int64
	// Count is written all that is received.
	Count io.Writer
}

// A Result is what Fetch has done. Its paths and reasons come from a sandbox, and may have any bytes.
type Result struct {
	// Branch is empty if none was made.
	Branch string `json:"branch,omitempty"`
	// Base is the commit with the files as they were sent. It is empty if there were neither commits nor files.
	Base string `json:"base,omitempty"`
	// Uncommitted says that Base was made for the user's uncommitted changes.
	Uncommitted bool `json:"uncommitted"`
	// Commits counts the command's own, and Files those that differ from Base.
	Commits int `json:"commits"`
	Files   int `json:"files"`
	// Submodules have a branch of that name too.
	Submodules []string `json:"submodules,omitempty"`
	// Held are the files whose changes are in HeldDir, and not in their places.
	Held []HeldFile `json:"held,omitempty"`
	// LeftBehind describes the work that only the sandbox has.
	LeftBehind []string `json:"leftBehind,omitempty"`
}

// A HeldFile would have been run or obeyed on the host.
type HeldFile struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

// An arrival is what has come back from one repository.
type arrival struct {
	repository repository
	path       string
	q          *quarantine
	sent       sent
	// known are commits that the repository has, and the sandbox could leave out.
	known []string
	// head, which may be empty, and files are the sandbox's commit and tree.
	head, files string
	rewrite     *rewrite
}

// A fetch is one call of Fetch.
type fetch struct {
	*job
	opts    FetchOptions
	machine Machine
	root    string
	scratch string
	// arrivals has each repository after its submodules.
	arrivals []*arrival
	result   Result
}

// Has reports whether the project's repository has a manifest. Git removes those after a while.
func (p Project) Has(ctx context.Context, manifest string) bool {
	return objectID.MatchString(manifest) && len(openRepository(&job{ctx: ctx}, p.Root).existing(manifest)) > 0
}

// Fetch brings back the commits and the files of a machine's copy of the project. It adds objects and a
// branch to the user's repository, and to each submodule that has changed. If it refuses any of the
// result, it adds nothing.
func (p Project) Fetch(ctx context.Context, m Machine, opts FetchOptions) (Result, error) {
	scratch, err := os.MkdirTemp("", "skerry-work-")
	if err != nil {
		return Result{}, err
	}
	defer os.RemoveAll(scratch)
	f := &fetch{job: &job{ctx: ctx}, opts: opts, machine: m, root: p.Root, scratch: scratch}
	f.receive(".", opts.Manifest)
	if f.err == nil && len(f.arrivals) == 0 {
		f.fail(fmt.Errorf("the sandbox has given nothing of ~/%s", Dir))
	}
	var host sensitivePaths
	for _, a := range f.arrivals {
		host.addRepository(a.repository)
	}
	for _, a := range f.arrivals {
		f.rewrite(a, &host)
	}
	if f.err == nil {
		f.publish()
	}
	return f.result, f.err
}

// receive puts a repository's result in quarantine, and those of its submodules.
func (f *fetch) receive(at, manifest string) {
	root := filepath.Join(f.root, at)
	if !objectID.MatchString(manifest) || !filepath.IsLocal(at) {
		f.fail(fmt.Errorf("%.100q is not the manifest of %q", manifest, root))
	} else if at != "." && !isCheckedOut(root) {
		f.fail(fmt.Errorf("the submodule at %q is no longer checked out; check it out again", root))
	}
	r := openRepository(f.job, root)
	a := &arrival{repository: r, path: at, known: r.existing(manifest)}
	if len(a.known) == 0 { // git has pruned it, so the sandbox sends it back
		a.known = nonEmpty(r.head())
	}
	answers := f.inGuest(f.machine, append([]string{"collect", keyOf(at), escape(at), r.hash, manifest}, a.known...)...)
	if f.err != nil || answers["files"] == nil { // the command has removed the submodule
		return
	}
	dir := filepath.Join(f.scratch, keyOf(at))
	f.fail(os.Mkdir(dir, 0o700))
	a.q = newQuarantine(r, dir, f.opts.MaxBytes)
	a.q.download(f.machine, path.Join(stagingDir, keyOf(at)+".result"), f.opts.Count)
	a.files = a.q.expect("tree", answers["files"])
	if answers["head"] != nil {
		a.head = a.q.expect("commit", answers["head"])
	}
	a.q.measure(nonEmpty(a.head, a.files), manifest)
	a.sent = readManifest(a.q.git, manifest)

	if reasons := answers["unreadable"]; reasons != nil {
		f.leaveBehind(at, fmt.Sprintf("files that git could not add (%.200q)", reasons[0]))
	}
	if answers["elsewhere"] != nil {
		f.leaveBehind(at, "a stash, another worktree, or commits on a branch that is not checked out")
	}
	for _, submodule := range slices.Sorted(maps.Keys(a.sent.submodules)) {
		f.receive(path.Join(at, submodule), a.sent.submodules[submodule])
	}
	f.arrivals = append(f.arrivals, a)
}

func (f *fetch) leaveBehind(at, what string) {
	if at != "." {
		what = fmt.Sprintf("in %q, %s", at, what)
	}
	f.result.LeftBehind = append(f.result.LeftBehind, what)
}

func (f *fetch) rewrite(a *arrival, host *sensitivePaths) {
	w := &rewrite{
		q:          a.q,
		screen:     newScreen(a.repository, a.q, a.sent, host),
		sent:       a.sent,
		submodules: map[string]*rewrite{},
		base:       a.sent.head,
		made:       map[string]string{},
		onBase:     map[string]bool{},
		staged:     map[change]bool{},
		held:       map[string]string{},
		strays:     map[string]bool{},
	}
	for _, inner := range f.arrivals {
		if name := strings.TrimPrefix(inner.path, a.path+"/"); a.sent.submodules[name] != "" && inner.rewrite != nil {
			w.submodules[name] = inner.rewrite
		}
	}
	if !f.opts.Mixed {
		w.commitUsersChanges(a.repository.signature())
	}
	w.rewriteCommits(a.head)
	w.commitLeftovers(a.files)
	a.rewrite = w
	for _, name := range slices.Sorted(maps.Keys(w.held)) {
		f.result.Held = append(f.result.Held, HeldFile{path.Join(a.path, name), w.held[name]})
	}
	for _, name := range slices.Sorted(maps.Keys(w.strays)) {
		f.leaveBehind(a.path, fmt.Sprintf("the repository at %.200q, of which only a commit's ID was added", name))
	}
}

// publish is the only step that writes to the user's repositories.
func (f *fetch) publish() {
	top := f.arrivals[len(f.arrivals)-1]
	w := top.rewrite
	f.result.Base, f.result.Uncommitted = w.base, w.base != top.sent.head
	f.result.Commits = len(w.made)
	f.result.Files = len(top.q.diff(cmp.Or(w.base, top.q.emptyTree), cmp.Or(w.tip, top.q.emptyTree)))
	changed := slices.DeleteFunc(slices.Clone(f.arrivals), func(a *arrival) bool {
		isWanted := a == top && f.opts.Always && w.tip != ""
		return !isWanted && !a.rewrite.hasChanged()
	})
	if len(changed) == 0 {
		return
	}
	for _, a := range changed {
		a.q.release(a.repository, a.rewrite.tip, a.known)
		if a != top {
			f.result.Submodules = append(f.result.Submodules, a.path)
		}
	}
	for try := 1; f.err == nil && f.result.Branch == ""; try++ {
		name := f.opts.Branch
		if try > 1 {
			name = fmt.Sprintf("%s-%d", strings.ReplaceAll(name, "/", "-"), try)
		}
		if try > maxNameTries {
			f.fail(fmt.Errorf("the branch %q exists, and so do the next %d; name another", f.opts.Branch, maxNameTries))
		} else if f.makeBranches(changed, name) {
			f.result.Branch = name
		}
	}
}

// makeBranches reports false if the name is taken, as by another run in this very moment.
func (f *fetch) makeBranches(arrivals []*arrival, name string) bool {
	if slices.ContainsFunc(arrivals, func(a *arrival) bool { return a.repository.blocks(name) }) {
		return false
	}
	for _, a := range arrivals {
		if f.err != nil {
			return false
		}
		// With an empty old value, git refuses a branch that exists.
		err := a.repository.git.stream(nil, io.Discard,
			"update-ref", "--no-deref", "-m", "skerry work", branchPrefix+name, a.rewrite.tip, "")
		if err != nil && a.repository.blocks(name) {
			return false
		}
		f.fail(err)
	}
	return f.err == nil
}
