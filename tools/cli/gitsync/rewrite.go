package gitsync

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
)

const maxCommits = 10_000

// A rewrite makes a branch of what has come back from one repository:
//
//	the user's HEAD <- their uncommitted changes <- the command's commits <- what it left uncommitted
//
// Each of the command's commits is made again from its changes, without those that the screen holds.
// One that comes out the same keeps its ID.
type rewrite struct {
	q      *quarantine
	screen *screen
	sent   sent
	// submodules have been rewritten already.
	submodules map[string]*rewrite

	// base has the files as they were sent, and tip as the command left them. Either is empty if there is no commit.
	base, tip string
	// made has what each of the command's commits has become.
	made map[string]string
	// onBase has the commits that descend from base, if that is a commit of ours.
	onBase map[string]bool
	// staged are the changes that the command's first commit takes along, whether it means to or not.
	staged map[change]bool
	// held has the screen's objections by path, and strays the submodules that the command has added.
	held   map[string]string
	strays map[string]bool
}

// commitUsersChanges makes base.
func (w *rewrite) commitUsersChanges(signature string) {
	g, headTree := w.q.git, w.q.emptyTree
	if w.sent.head != "" {
		headTree = g.run("rev-parse", w.sent.head+"^{tree}")
	}
	if headTree == w.sent.files {
		return
	}
	const message = "Uncommitted changes from before skerry work\n\nThese were in the working tree when it was sent."
	w.base = g.storeCommit(w.sent.files, nonEmpty(w.sent.head), describe(signature, message))
	w.onBase[w.base] = true
	for _, c := range w.q.diff(headTree, w.sent.index) {
		w.staged[c] = true
	}
}

// rewriteCommits takes the sandbox's HEAD, which may be empty.
func (w *rewrite) rewriteCommits(head string) {
	w.screen.trust(w.sent.files)
	w.screen.trust(w.sent.index)
	if head == "" {
		w.tip = w.base
		return
	}
	var commits [][]string // each with its parents
	listed := w.q.git.run("rev-list", "--topo-order", "--reverse", "--parents", "--boundary", head, "^"+w.sent.manifest)
	for _, line := range split(listed, "\n") {
		ids := strings.Fields(line)
		if boundary, ok := strings.CutPrefix(ids[0], "-"); ok {
			w.screen.trust(boundary)
		} else {
			commits = append(commits, ids)
		}
	}
	if len(commits) > maxCommits {
		w.q.git.fail(fmt.Errorf("the result has %d new commits, and may have %d; squash them", len(commits), maxCommits))
		return
	}
	for _, ids := range commits {
		w.made[ids[0]] = w.rewriteCommit(ids[0], ids[1:])
	}
	w.tip = w.translate(head)
}

// translate returns the commit that takes the place of one in the sandbox.
func (w *rewrite) translate(commit string) string {
	if commit == w.sent.head {
		return w.base
	}
	return cmp.Or(w.made[commit], commit)
}

func (w *rewrite) rewriteCommit(commit string, oldParents []string) string {
	var parents []string
	for _, parent := range oldParents {
		parents = append(parents, w.translate(parent))
	}
	if len(parents) == 0 && w.sent.head == "" {
		parents = nonEmpty(w.base)
	}
	from, onto := w.firstOrEmpty(oldParents), w.firstOrEmpty(parents)
	changes := w.q.diff(from, commit)
	if w.onBase[onto] {
		changes = slices.DeleteFunc(changes, func(c change) bool { return w.staged[c] })
	}
	entries, isAltered := w.pass(changes)
	if isAltered || !slices.Equal(parents, oldParents) {
		commit = w.q.git.storeCommit(w.q.apply(onto, entries), parents, w.q.git.description(commit))
	}
	w.onBase[commit] = slices.ContainsFunc(parents, func(parent string) bool { return w.onBase[parent] })
	return commit
}

func (w *rewrite) firstOrEmpty(commits []string) string {
	if len(commits) == 0 {
		return w.q.emptyTree
	}
	return commits[0]
}

// commitLeftovers takes the tree of the sandbox's files.
func (w *rewrite) commitLeftovers(files string) {
	g := w.q.git
	var moved []entry
	for _, path := range slices.Sorted(maps.Keys(w.submodules)) {
		isLink := func(e entry) bool { return e.path == path && e.mode == modeSubmodule }
		if sub := w.submodules[path]; sub.hasChanged() && slices.ContainsFunc(g.listTree(files, path), isLink) {
			moved = append(moved, entry{modeSubmodule, sub.tip, path})
		}
	}
	if len(moved) > 0 {
		files = w.q.apply(files, moved)
	}
	parents := nonEmpty(w.tip)
	onto := w.firstOrEmpty(parents)
	entries, _ := w.pass(w.q.diff(onto, files))
	tree := w.q.apply(onto, entries)
	// After an amend or a reset, the branch would not have the user's changes to compare with.
	isAdrift := w.onBase[w.base] && !w.onBase[w.tip]
	if isAdrift {
		parents = append(parents, w.base)
	}
	if isAdrift || tree != g.run("rev-parse", onto+"^{tree}") {
		w.tip = g.storeCommit(tree, parents, describe(ourSignature(), "Changes that the command left uncommitted"))
	}
}

func (w *rewrite) hasChanged() bool { return w.tip != w.base }

// pass returns the entries that stand for some changes on the branch, and whether they differ from those.
func (w *rewrite) pass(changes []change) (entries []entry, isAltered bool) {
	var copies []entry
	for _, c := range changes {
		e := c.entry
		if _, isIncluded := slices.BinarySearch(w.sent.included, e.path); isIncluded {
			isAltered = true // it may be a secret, which must not reach a branch
			continue
		}
		if e.mode == modeSubmodule {
			e.id = w.translateSubmodule(e)
		}
		if objection := w.screen.objection(e); objection != "" {
			w.held[e.path] = objection
			copies = append(copies, w.screen.heldCopy(e))
			continue
		}
		isAltered = isAltered || e != c.entry
		entries = append(entries, e)
	}
	return append(entries, copies...), isAltered || len(copies) > 0
}

func (w *rewrite) translateSubmodule(e entry) string {
	if sub := w.submodules[e.path]; sub != nil {
		return cmp.Or(sub.made[e.id], e.id)
	}
	if !w.screen.own[e] {
		w.strays[e.path] = true
	}
	return e.id
}
