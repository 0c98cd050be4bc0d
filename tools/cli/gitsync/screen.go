package gitsync

import (
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"
)

// HeldDir has the files that were kept from their places, each with heldSuffix. There, nothing reads them.
const (
	HeldDir    = ".skerry-held"
	heldSuffix = ".held"
	// maxName is what most disks allow in one name.
	maxName = 255
	// maxInspected bounds the files whose content decides whether they are held.
	maxInspected = 1 << 20
)

var (
	// driverAttribute matches the attributes that choose a program, and the macros that could stand for them.
	driverAttribute = regexp.MustCompile(`(^|[\s"])(filter|diff|merge)=|\[attr\]`)
	// headContent is what git wants in HEAD before it takes a directory for a repository.
	headContent = regexp.MustCompile(`^(ref:|[0-9a-fA-F]{40})`)
)

// A screen knows the files that must not be checked out on the host as a sandbox has made them.
type screen struct {
	q    *quarantine
	root string
	// hasHooks and sensitive are from sensitivePaths. sensitive also has the submodules.
	hasHooks  bool
	sensitive pathSet
	ignored   pathSet
	// own has every file of the user's own trees. Putting one of those back is always safe.
	own map[entry]bool
	// ownAttributes has their lines by the file's path.
	ownAttributes map[[2]string]bool
}

func newScreen(r repository, q *quarantine, s sent, host *sensitivePaths) *screen {
	sc := &screen{
		q:             q,
		root:          r.root,
		hasHooks:      host.hasHooks,
		sensitive:     host.within(r.roots()),
		ignored:       newPathSet(),
		own:           map[entry]bool{},
		ownAttributes: map[[2]string]bool{},
	}
	for submodule := range s.submodules {
		sc.sensitive.add(fold(submodule))
	}
	for _, name := range r.git.records("ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory") {
		sc.ignored.add(fold(strings.TrimSuffix(name, "/")))
	}
	return sc
}

// trust takes a tree or a commit of the user's.
func (sc *screen) trust(tree string) {
	for _, e := range sc.q.git.listTree(tree) {
		if sc.own[e] {
			continue
		}
		sc.own[e] = true
		dir, name := path.Split(fold(e.path))
		if name == "head" && dir != "" { // perhaps a bare repository, such as a test's
			for _, obeyed := range []string{"config", "config.worktree", "commondir", "hooks"} {
				sc.sensitive.add(dir + obeyed)
			}
		}
		if name == ".gitattributes" && e.mode != modeSubmodule {
			for _, line := range strings.Split(sc.q.git.run("cat-file", "blob", e.id), "\n") {
				sc.ownAttributes[[2]string{e.path, strings.TrimSpace(line)}] = true
			}
		}
	}
}

// objection says why a file has to be held, or returns "".
func (sc *screen) objection(e entry) string {
	if e.mode == modeAbsent || sc.own[e] {
		return ""
	}
	folded := fold(e.path)
	switch name := path.Base(folded); {
	case sc.ignored.touches(folded) && sc.replacesIgnored(e):
		return "a checkout would overwrite your ignored file"
	case e.mode == modeSubmodule: // that gives only an empty directory
		return ""
	case name == ".gitmodules", name == ".lfsconfig":
		return "it says where git downloads from"
	case name == ".gitattributes" && sc.choosesProgram(e):
		return "it chooses a filter or a driver for git to run"
	case name == "head" && sc.startsRepository(e):
		return "git could take its directory for a repository, and obey the settings there"
	case sc.sensitive.touches(folded):
		return "git takes a hook, a program or settings from there"
	case sc.hasHooks && managerFiles.MatchString(folded):
		return "it says what your hooks run"
	}
	return ""
}

// inspect returns a file's content, unless it is a link or too large.
func (sc *screen) inspect(e entry) (content string, ok bool) {
	if e.mode == modeSymlink || sc.q.sizes[e.id] > maxInspected {
		return "", false
	}
	return sc.q.git.run("cat-file", "blob", e.id), true
}

func (sc *screen) choosesProgram(e entry) bool {
	content, ok := sc.inspect(e)
	for _, line := range strings.Split(content, "\n") {
		if driverAttribute.MatchString(line) && !sc.ownAttributes[[2]string{e.path, strings.TrimSpace(line)}] {
			return true
		}
	}
	return !ok
}

func (sc *screen) startsRepository(e entry) bool {
	content, ok := sc.inspect(e)
	return !ok || headContent.MatchString(content)
}

// replacesIgnored takes a file at, inside or above an ignored path. Git replaces those without asking.
func (sc *screen) replacesIgnored(e entry) bool {
	for name := e.path; name != path.Dir(name); name = path.Dir(name) {
		if info, err := os.Lstat(filepath.Join(sc.root, name)); err == nil {
			return !info.IsDir() || (name == e.path && e.mode != modeSubmodule)
		}
	}
	return false
}

// heldCopy is a plain file, whatever the entry was.
func (sc *screen) heldCopy(e entry) entry {
	if e.mode == modeSubmodule {
		e.id = sc.q.git.store("blob", e.id+"\n")
	}
	dir, name := path.Split(e.path)
	name = name[:min(len(name), maxName-len(heldSuffix))]
	return entry{modeFile, e.id, path.Join(HeldDir, dir, name+heldSuffix)}
}
