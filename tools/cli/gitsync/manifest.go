package gitsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// A manifest is a commit that describes a repository as the user has it. Its parents are HEAD and
// whatever is being merged, and the same state always gives the same ID. Its tree has:
//
//	files/          the working tree, without what is ignored
//	index/          the index, without its conflicts
//	conflicts       those, as `git ls-files -z --unmerged` prints them
//	sides/          their blobs
//	intents         the paths that were given to `git add --intent-to-add`
//	included        the paths of the ignored files that travel apart from it
//	submodules      "MANIFEST PATH" for each that is checked out
//	HEAD, packed-refs, shallow, MERGE_HEAD, MERGE_MSG and MERGE_MODE, as in a git directory
//
// The lists have a NUL after each item. A file that does not apply is empty.
//
// ManifestFormat is the version of this, and of where guest.sh puts things. Both last in a sandbox
// that waits to be fetched.
const ManifestFormat = 1

// maxNesting bounds submodules in submodules, and other repositories in repositories.
const maxNesting = 16

// A Capture is the state of a project at one moment.
type Capture struct {
	project Project
	// parts has each repository ahead of its submodules.
	parts    []part
	included []string
}

// A part is one repository of a Capture.
type part struct {
	// path is from the project's root, which is ".".
	path     string
	hash     string
	manifest string
	// tags are the annotated ones, to which no commit leads.
	tags    []string
	shallow string
}

// Manifest returns the ID that Fetch needs.
func (c Capture) Manifest() string { return c.parts[0].manifest }

// Capture adds objects to the user's repositories, as `git stash create` does, and changes nothing else.
// include has pathspecs of ignored files that are to be sent too.
func (p Project) Capture(ctx context.Context, include []string) (Capture, error) {
	scratch, err := os.MkdirTemp("", "skerry-work-")
	if err != nil {
		return Capture{}, err
	}
	defer os.RemoveAll(scratch)
	j := &job{ctx: ctx}
	c := Capture{project: p, included: p.findIgnored(j, include)}
	c.parts = captureRepository(openRepository(j, p.Root), ".", c.included, filepath.Join(scratch, "index"))
	return c, j.err
}

func (p Project) findIgnored(j *job, pathspecs []string) (paths []string) {
	g := usersGit(j, filepath.Join(p.Root, p.prefix))
	for _, pathspec := range pathspecs {
		found := g.records("ls-files", "-z", "--full-name", "--others", "--ignored", "--exclude-standard", "--", pathspec)
		found = slices.DeleteFunc(found, isNestedRepository)
		if len(found) == 0 {
			j.fail(fmt.Errorf("no ignored file in %q matches %q; files that are not ignored are always sent", g.dir, pathspec))
		}
		paths = append(paths, found...)
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}

// isNestedRepository takes a path from `git ls-files --others`, which lists no other directory.
func isNestedRepository(path string) bool { return strings.HasSuffix(path, "/") }

// captureRepository returns the repository's part, and then those of its submodules. It may overwrite scratchIndex.
func captureRepository(r repository, at string, included []string, scratchIndex string) []part {
	g := r.git.with("GIT_INDEX_FILE=" + scratchIndex)
	head := r.head()
	parents := append(nonEmpty(head), strings.Fields(r.readFile(r.gitDir, "MERGE_HEAD"))...)
	own := part{path: at, hash: r.hash, shallow: r.readFile(r.commonDir, "shallow")}
	reach := "--merged="
	if r.git.ask("config", "--get-regexp", `^(remote\..*\.promisor|extensions\.partialclone)$`) != "" {
		own.shallow, reach = join(parents, "\n"), "--points-at=" // its history would have to be downloaded first
	}

	g.fail(copyIndex(filepath.Join(r.gitDir, "index"), scratchIndex))
	entries := captureIndex(g)
	g.fail(copyIndex(filepath.Join(r.gitDir, "index"), scratchIndex))
	entries = append(entries, entry{modeTree, captureFiles(g), "files"})

	var parts []part
	var submodules []string
	for _, e := range g.listIndex("--stage") {
		dir := filepath.Join(r.root, e.path)
		if e.mode != modeSubmodule || !isCheckedOut(dir) {
			continue
		}
		if top := usersGit(g.job, dir).run("rev-parse", "--show-prefix"); top != "" || g.err != nil {
			g.fail(fmt.Errorf("the submodule at %q has a broken .git; mend or remove it", dir))
			break
		}
		inner := captureRepository(openRepository(g.job, dir), path.Join(at, e.path), nil, scratchIndex)
		submodules = append(submodules, inner[0].manifest+" "+e.path)
		parts = append(parts, inner...)
	}

	files := map[string]string{
		"HEAD":        head + "\n",
		"packed-refs": "",
		"shallow":     own.shallow,
		"included":    join(included, "\x00"),
		"submodules":  join(submodules, "\x00"),
	}
	if branch := r.git.ask("symbolic-ref", "-q", "HEAD"); branch != "" {
		files["HEAD"] = "ref: " + branch + "\n"
	}
	if head != "" {
		files["packed-refs"], own.tags = captureRefs(r.git, reach+head)
	}
	for _, name := range []string{"MERGE_HEAD", "MERGE_MSG", "MERGE_MODE"} {
		files[name] = r.readFile(r.gitDir, name)
	}
	empty := g.store("blob", "")
	for _, name := range slices.Sorted(maps.Keys(files)) {
		id := empty
		if files[name] != "" {
			id = g.store("blob", files[name])
		}
		entries = append(entries, entry{modeFile, id, name})
	}
	own.manifest = g.storeCommit(g.storeTree(entries), parents, describe(ourName+" 0 +0000", "What skerry work sent"))
	return append([]part{own}, parts...)
}

// copyIndex keeps the time of the file, by which git knows the entries that may be out of date.
func copyIndex(from, to string) error {
	if err := os.RemoveAll(to); err != nil {
		return err
	}
	info, err := os.Stat(from)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	content, readErr := os.ReadFile(from)
	if err := cmp.Or(err, readErr); err != nil {
		return err
	}
	return errors.Join(os.WriteFile(to, content, 0o600), os.Chtimes(to, info.ModTime(), info.ModTime()))
}

// captureIndex returns the manifest's entries for a scratch index, and takes the conflicts out of that.
func captureIndex(g git) []entry {
	conflicts := g.raw("", "ls-files", "-z", "--unmerged")
	var removals []entry
	sides := map[string]entry{}
	for _, e := range g.listIndex("--unmerged") {
		removals = append(removals, e.removal())
		if e.mode != modeSubmodule {
			sides[e.id] = entry{modeFile, e.id, e.id}
		}
	}
	g.updateIndex(removals)
	intents := g.raw("", "diff-files", "-z", "--name-only", "--ita-invisible-in-index", "--diff-filter=A",
		"--ignore-submodules")
	return []entry{
		{modeTree, g.run("write-tree"), "index"},
		{modeTree, g.storeTree(slices.Collect(maps.Values(sides))), "sides"},
		{modeFile, g.store("blob", conflicts), "conflicts"},
		{modeFile, g.store("blob", intents), "intents"},
	}
}

// captureFiles adds the working tree to a scratch index, and returns its tree. The user's clean
// filters apply, or a file that one of them encrypts would be committed as it is.
func captureFiles(g git) string {
	// Of a repository that is no submodule, git would add only the ID of a commit. It does look
	// into one that has an entry in the index, and then drops that entry for want of a file.
	for range maxNesting {
		var placeholders []entry
		for _, path := range g.records("ls-files", "-z", "--others", "--exclude-standard") {
			if isNestedRepository(path) {
				placeholders = append(placeholders, entry{modeFile, g.store("blob", ""), path + ".skerry-placeholder"})
			}
		}
		if len(placeholders) == 0 {
			break
		}
		g.updateIndex(placeholders)
	}
	g.run("add", "--all", "--sparse", "--no-ignore-errors")
	return g.run("write-tree")
}

// captureRefs lists the branches and tags that a filter of `git for-each-ref` finds in HEAD's history.
func captureRefs(g git, filter string) (packedRefs string, tags []string) {
	const format = "--format=%(objectname) %(refname) %(objecttype) %(symref)"
	var refs []string
	for _, line := range split(g.run("for-each-ref", format, filter, branchPrefix, "refs/remotes/", "refs/tags/"), "\n") {
		fields := strings.Split(line, " ")
		id, name, kind, target := fields[0], fields[1], fields[2], fields[3]
		if target == "" {
			refs = append(refs, id+" "+name)
		}
		if kind == "tag" {
			tags = append(tags, id)
		}
	}
	return join(refs, "\n"), tags
}

// sent is what the way back needs of a manifest.
type sent struct {
	manifest string
	// head is empty before the first commit.
	head string
	// files and index are trees.
	files, index string
	included     []string
	// submodules has each one's manifest by its path.
	submodules map[string]string
}

func readManifest(g git, id string) sent {
	list := func(name string) []string { return g.records("cat-file", "blob", id+":"+name) }
	s := sent{
		manifest:   id,
		head:       g.ask("rev-parse", "-q", "--verify", id+"^"),
		files:      g.run("rev-parse", id+":files"),
		index:      g.run("rev-parse", id+":index"),
		included:   list("included"),
		submodules: map[string]string{},
	}
	for _, submodule := range list("submodules") {
		manifest, path, _ := strings.Cut(submodule, " ")
		s.submodules[path] = manifest
	}
	return s
}
