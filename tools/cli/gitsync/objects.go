package gitsync

import (
	"fmt"
	"regexp"
	"strings"
	"time"
)

// The modes of a tree's entries.
const (
	modeAbsent    = "000000"
	modeFile      = "100644"
	modeSymlink   = "120000"
	modeTree      = "040000"
	modeSubmodule = "160000"
)

// ourName makes the commits that are not the user's. guest.sh has it too.
const ourName = "Skerry <skerry@localhost>"

var objectID = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)

func ourSignature() string { return fmt.Sprintf("%s %d +0000", ourName, time.Now().Unix()) }

// An entry is a file in a tree or an index. With modeAbsent, it stands for the file's removal.
type entry struct{ mode, id, path string }

func (e entry) removal() entry { return entry{modeAbsent, strings.Repeat("0", len(e.id)), e.path} }

// listEntries runs a command that prints a mode, two more fields and a path for each. idField counts from 0.
func (g git) listEntries(idField int, args ...string) (entries []entry) {
	for _, record := range g.records(args...) {
		about, path, _ := strings.Cut(record, "\t")
		fields := strings.Fields(about)
		entries = append(entries, entry{fields[0], fields[idField], path})
	}
	return entries
}

// listTree returns all files, or those at some paths.
func (g git) listTree(tree string, paths ...string) []entry {
	args := append([]string{"ls-tree", "-r", "-z", tree, "--"}, paths...)
	return g.with("GIT_LITERAL_PATHSPECS=1").listEntries(2, args...)
}

func (g git) listIndex(option string) []entry { return g.listEntries(1, "ls-files", "-z", option) }

// updateIndex replaces whatever is in an entry's way.
func (g git) updateIndex(entries []entry) {
	var input strings.Builder
	for _, e := range entries {
		fmt.Fprintf(&input, "%s %s\t%s\x00", e.mode, e.id, e.path)
	}
	g.feed(input.String(), "update-index", "-z", "--index-info")
}

// storeTree takes files and trees with no slash in their paths.
func (g git) storeTree(entries []entry) string {
	var input strings.Builder
	for _, e := range entries {
		kind := "blob"
		if e.mode == modeTree {
			kind = "tree"
		}
		fmt.Fprintf(&input, "%s %s %s\t%s\x00", e.mode, kind, e.id, e.path)
	}
	return g.feed(input.String(), "mktree", "-z")
}

// storeCommit takes a commit's text from its author on.
func (g git) storeCommit(tree string, parents []string, rest string) string {
	text := "tree " + tree + "\n"
	for _, parent := range parents {
		text += "parent " + parent + "\n"
	}
	return g.store("commit", text+rest)
}

// describe returns the rest for storeCommit.
func describe(signature, message string) string {
	return fmt.Sprintf("author %s\ncommitter %[1]s\n\n%s\n", signature, message)
}

// description returns a commit's rest for storeCommit, without the signatures that a change would break.
func (g git) description(commit string) string {
	headers, message, _ := strings.Cut(g.raw("", "cat-file", "commit", commit), "\n\n")
	var kept []string
	for _, header := range split(headers, "\n") {
		switch name, _, _ := strings.Cut(header, " "); name {
		case "author", "committer", "encoding":
			kept = append(kept, header)
		}
	}
	return join(kept, "\n") + "\n" + message
}

// nonEmpty leaves out the commits that do not exist.
func nonEmpty(ids ...string) (rest []string) {
	for _, id := range ids {
		if id != "" {
			rest = append(rest, id)
		}
	}
	return rest
}

// excluded marks revisions as those whose objects are to be left out.
func excluded(ids []string) (revisions []string) {
	for _, id := range ids {
		revisions = append(revisions, "^"+id)
	}
	return revisions
}
