package gitsync

import (
	"bytes"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"golang.org/x/text/unicode/norm"
)

const (
	// maxLinks is how many symbolic links Linux follows in one path.
	maxLinks = 40
	// maxScript is how much of a hook is searched for the scripts that it runs.
	maxScript = 1 << 20
)

// hookNames are the hooks of a repository with a working tree. They matter where the directory
// of hooks is the whole of one.
var hookNames = strings.Fields(`applypatch-msg commit-msg fsmonitor-watchman post-applypatch post-checkout post-commit
	post-index-change post-merge post-receive post-rewrite post-update pre-applypatch pre-auto-gc pre-commit
	pre-merge-commit pre-push pre-rebase pre-receive prepare-commit-msg proc-receive push-to-checkout
	reference-transaction sendemail-validate update`)

// managerFiles tell the hooks of Husky, pre-commit, Lefthook and Overcommit what to run.
var managerFiles = regexp.MustCompile(`^(\.husky|husky\.config\.|\.pre-commit-config\.|prek\.toml$|` +
	`(\.|\.config/)?lefthook(-local)?[./]|\.overcommit\.|\.git-hooks/)`)

var (
	// programSetting matches the keys whose values git runs, or reads attributes from.
	programSetting = regexp.MustCompile(`^(core\.(fsmonitor|editor|pager|sshcommand|askpass|gitproxy|attributesfile)|` +
		`(sequence|diff|merge|filter|hook|gpg|credential|difftool|mergetool|interactive)\.(.*\.)?` +
		`(editor|external|command|textconv|driver|clean|smudge|process|program|helper|cmd|path|difffilter)|pager\..*)$`)
	includeSetting = regexp.MustCompile(`^(include|includeif\..*)\.path$`)
	// pathWord finds what could be a path in a script. In $ROOT/x, that is /x.
	pathWord   = regexp.MustCompile(`\$\w+|[\pL\pN_./~+@-]+`)
	scriptName = regexp.MustCompile(`\.(sh|bash|zsh|py|rb|pl|js|mjs|cjs|ts|ps1)$`)
)

// sensitivePaths are the places on the host from which git takes programs or settings, now or
// as soon as a file is there. Some may be in a working tree, where checking out a branch would fill them.
type sensitivePaths struct {
	paths []string
	// hasHooks says that some hook is installed, which may be a manager's.
	hasHooks bool
}

// addRepository reads a repository's settings and hooks.
func (s *sensitivePaths) addRepository(r repository) {
	roots := r.roots()
	s.add(r.gitDir)
	s.add(r.commonDir)
	s.addHooks(filepath.Join(r.commonDir, "hooks"), roots)
	for pair := range slices.Chunk(r.git.records("config", "--list", "-z", "--show-origin"), 2) {
		key, value, _ := strings.Cut(pair[1], "\n")
		file, isFromFile := strings.CutPrefix(pair[0], "file:")
		file = absolute(r.root, file)
		if isFromFile {
			s.add(file)
		}
		if includeSetting.MatchString(key) {
			s.add(absolute(filepath.Dir(file), value))
		}
		if programSetting.MatchString(key) {
			for _, word := range append(words(value), value) {
				s.addNamed(word, roots, isFile)
			}
		}
		if key == "core.hookspath" && value != os.DevNull {
			for _, root := range roots {
				s.addHooks(absolute(root, value), roots)
			}
		}
	}
}

// roots are the working trees in which a branch can be checked out.
func (r repository) roots() (roots []string) {
	for _, root := range append(r.worktrees("worktree"), r.root) {
		resolved, err := filepath.EvalSymlinks(filepath.FromSlash(root))
		if err == nil && !slices.Contains(roots, resolved) {
			roots = append(roots, resolved)
		}
	}
	return roots
}

// absolute reads a path as git reads one in its settings.
func absolute(dir, name string) string {
	if rest, ok := strings.CutPrefix(name, "~/"); ok {
		home, _ := os.UserHomeDir() // without one, git refuses the setting
		return filepath.Join(home, rest)
	}
	if filepath.IsAbs(name) {
		return filepath.Clean(name)
	}
	return filepath.Join(dir, name)
}

// add takes a path, every symbolic link on the way, and where those lead. None of them has to exist.
func (s *sensitivePaths) add(name string) {
	for range maxLinks {
		link, target, rest := firstLink(name)
		if link == "" {
			break
		}
		if rest == "" {
			s.paths = append(s.paths, link)
		} else {
			s.paths = append(s.paths, name) // the link is covered as its parent, and the link's other files are not
		}
		name = filepath.Join(absolute(filepath.Dir(link), target), rest)
	}
	s.paths = append(s.paths, name)
}

// firstLink finds the symbolic link in a path that is nearest to the top, and returns the path after it too.
func firstLink(name string) (link, target, rest string) {
	after := ""
	for ; name != filepath.Dir(name); name = filepath.Dir(name) {
		if to, err := os.Readlink(name); err == nil {
			link, target, rest = name, to, after
		}
		after = filepath.Join(filepath.Base(name), after)
	}
	return link, target, rest
}

func (s *sensitivePaths) addHooks(dir string, roots []string) {
	s.add(dir)
	if filepath.Base(dir) == "_" { // Husky's hooks run those of the directory above
		s.add(filepath.Dir(dir))
	}
	for _, name := range hookNames {
		hook := filepath.Join(dir, name)
		s.add(hook)
		text, isInstalled := readScript(hook)
		s.hasHooks = s.hasHooks || isInstalled
		if filepath.Base(dir) == "_" {
			above, _ := readScript(filepath.Join(filepath.Dir(dir), name))
			text += "\n" + above
		}
		for _, word := range words(text) {
			s.addNamed(word, append([]string{dir}, roots...), isScript)
		}
	}
}

// words returns each of a script's once.
func words(script string) []string {
	return slices.Compact(slices.Sorted(slices.Values(pathWord.FindAllString(script, -1))))
}

// readScript returns no text for a compiled program.
func readScript(name string) (text string, exists bool) {
	file, err := os.Open(name)
	if err != nil {
		return "", false
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, maxScript)) // git could not run one that cannot be read
	if bytes.IndexByte(content, 0) >= 0 {
		return "", true
	}
	return string(content), true
}

// addNamed takes a word of a script, as a path from some directories. A file that is missing counts
// if it looks like a path, since the script may run it once it is there.
func (s *sensitivePaths) addNamed(word string, dirs []string, counts func(fs.FileInfo) bool) {
	for _, dir := range dirs {
		for _, name := range []string{absolute(dir, word), filepath.Join(dir, word)} {
			info, err := os.Stat(name)
			isAwaited := err != nil && (strings.Contains(word, "/") || scriptName.MatchString(word))
			if isAwaited || (err == nil && counts(info)) {
				s.add(name)
			}
		}
	}
}

func isFile(info fs.FileInfo) bool { return info.Mode().IsRegular() }

// isScript leaves out the files that a hook only reads, such as package.json.
func isScript(info fs.FileInfo) bool {
	return isFile(info) && (info.Mode()&0o111 != 0 || scriptName.MatchString(info.Name()))
}

// within returns the paths that are inside working trees, from their tops.
func (s *sensitivePaths) within(roots []string) pathSet {
	set := newPathSet()
	for _, name := range s.paths {
		for _, root := range roots {
			if inner, ok := strings.CutPrefix(fold(name), fold(root)+"/"); ok {
				set.add(inner)
			}
		}
	}
	return set
}

// fold spells a path so that those are the same which some disk takes for the same. Disks may
// ignore case, Unicode's forms, invisible characters, and dots and spaces at the end of a name.
func fold(name string) string {
	name = strings.Map(func(r rune) rune {
		switch {
		case r == '\\':
			return '/'
		case unicode.Is(unicode.Cf, r):
			return -1
		}
		return unicode.ToLower(unicode.ToUpper(r))
	}, norm.NFD.String(name))
	names := strings.Split(name, "/")
	for i := range names {
		names[i] = strings.TrimRight(names[i], ". ")
	}
	return strings.Join(names, "/")
}

// A pathSet holds folded paths in a tree.
type pathSet struct{ members, parents map[string]bool }

func newPathSet() pathSet { return pathSet{map[string]bool{}, map[string]bool{}} }

func (s pathSet) add(name string) {
	s.members[name] = true
	for dir := path.Dir(name); dir != path.Dir(dir); dir = path.Dir(dir) {
		s.parents[dir] = true
	}
}

// touches reports whether a file would be a member, be inside one, or replace a directory that leads to one.
func (s pathSet) touches(name string) bool {
	if s.parents[name] {
		return true
	}
	for ; name != path.Dir(name); name = path.Dir(name) {
		if s.members[name] {
			return true
		}
	}
	return false
}
