package gitsync

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// A Project is a directory in the working tree of one of the user's repositories.
type Project struct {
	// Root is the top of the working tree.
	Root string
	// prefix is the directory's path from there, with a slash at its end, or empty.
	prefix string
}

// Open finds the repository that a directory is in.
func Open(ctx context.Context, dir string) (Project, error) {
	if _, err := exec.LookPath("git"); err != nil {
		return Project{}, errors.New("this computer has no git on its PATH; install git 2.34 or later")
	}
	if info, err := os.Stat(dir); err != nil || !info.IsDir() {
		return Project{}, fmt.Errorf("%q is not a directory; name one in a git repository", dir)
	}
	g := usersGit(&job{ctx: ctx}, dir)
	p := Project{Root: filepath.FromSlash(g.run("rev-parse", "--show-toplevel"))}
	if failure, ok := errors.AsType[*gitError](g.err); ok {
		return p, fmt.Errorf("%q is not in the working tree of a git repository; run `git init` there first. Git says: %s",
			dir, failure.complaint)
	}
	p.prefix = g.run("rev-parse", "--show-prefix")
	if p.prefix != "" && g.ask("check-ignore", ".") != "" {
		return p, fmt.Errorf("the repository at %q ignores %q, so none of it would be sent; run `git init` there first",
			p.Root, dir)
	}
	return p, g.err
}

// CheckBranch returns an error unless a new branch can have that name.
func (p Project) CheckBranch(ctx context.Context, name string) error {
	r := openRepository(&job{ctx: ctx}, p.Root)
	isValid := r.git.ask("check-ref-format", "--normalize", branchPrefix+name) == branchPrefix+name
	switch {
	case r.git.err != nil:
		return r.git.err
	case !isValid || name == "HEAD" || strings.HasPrefix(name, "-"):
		return fmt.Errorf("%.80q cannot name a branch; see `git help check-ref-format`", name)
	case r.blocks(name):
		return fmt.Errorf("the branch %q exists, or one that is in its way; name a new one", name)
	}
	return r.git.err
}

const branchPrefix = "refs/heads/"

// A repository is the user's, or a submodule of it.
type repository struct {
	git git
	// Linked worktrees have a gitDir each, and share commonDir.
	root, gitDir, commonDir string
	// hash is "sha1" or "sha256".
	hash string
}

func openRepository(j *job, root string) repository {
	g := usersGit(j, root)
	directory := func(option string) string {
		return filepath.FromSlash(g.run("rev-parse", "--path-format=absolute", option))
	}
	return repository{
		git:       g,
		root:      root,
		gitDir:    directory("--git-dir"),
		commonDir: directory("--git-common-dir"),
		hash:      g.run("rev-parse", "--show-object-format"),
	}
}

// isCheckedOut reports whether a submodule's directory has a repository.
func isCheckedOut(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, ".git"))
	return err == nil
}

// head returns "" before the first commit.
func (r repository) head() string { return r.git.ask("rev-parse", "-q", "--verify", "HEAD^{commit}") }

// readFile returns "" for a file that is missing.
func (r repository) readFile(dir, name string) string {
	text, err := os.ReadFile(filepath.Join(dir, name))
	if !errors.Is(err, fs.ErrNotExist) {
		r.git.fail(err)
	}
	return string(text)
}

// existing returns the IDs of those objects that are here. A partial clone does not ask its remote for the others.
func (r repository) existing(names ...string) (ids []string) {
	answers := r.git.with("GIT_NO_LAZY_FETCH=1").raw(join(names, "\n"), "cat-file", "--batch-check=%(objectname)")
	for _, answer := range split(answers, "\n") {
		if objectID.MatchString(answer) {
			ids = append(ids, answer)
		}
	}
	return ids
}

// worktrees returns one of the attributes that git lists for each.
func (r repository) worktrees(attribute string) (values []string) {
	for _, line := range split(r.git.run("worktree", "list", "--porcelain"), "\n") {
		if value, ok := strings.CutPrefix(line, attribute+" "); ok {
			values = append(values, value)
		}
	}
	return values
}

// blocks reports whether a name is taken. So is that of a branch which is checked out and has no commit
// yet, since making it would move HEAD. Refs may be files on a disk that ignores case.
func (r repository) blocks(branch string) bool {
	wanted := strings.ToLower(branchPrefix+branch) + "/"
	taken := split(r.git.run("for-each-ref", "--format=%(refname)", branchPrefix), "\n")
	for _, ref := range append(taken, r.worktrees("branch")...) {
		ref = strings.ToLower(ref) + "/"
		if strings.HasPrefix(ref, wanted) || strings.HasPrefix(wanted, ref) {
			return true
		}
	}
	return false
}

// signature is the user's name and the time, for a commit.
func (r repository) signature() string {
	g := r.git
	g.job = &job{ctx: g.ctx} // it fails for a user without a name
	return cmp.Or(g.run("var", "GIT_AUTHOR_IDENT"), ourSignature())
}
