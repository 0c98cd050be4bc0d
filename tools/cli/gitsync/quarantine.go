package gitsync

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// minAllocation is what git may always allocate at once, however small a result has to be.
const minAllocation = 256 << 20

// ErrTooLarge is in the error for a result that exceeds FetchOptions.MaxBytes.
var ErrTooLarge = errors.New("the result is too large")

// A quarantine is a scratch repository for what a sandbox has sent. It can read the objects of
// the user's repository, and has none of its settings, hooks or refs.
type quarantine struct {
	git       git
	maxBytes  int64
	emptyTree string
	// sizes has those of the objects that are new.
	sizes map[string]int64
}

// newQuarantine takes a new directory, which the caller removes.
func newQuarantine(r repository, dir string, maxBytes int64) *quarantine {
	g := plainGit(r.git.job, dir).with(fmt.Sprint("GIT_ALLOC_LIMIT=", max(maxBytes, minAllocation)))
	g.run("init", "-q", "--bare", "--template=", "--object-format="+r.hash)
	// Its index only edits trees, and must not drop or merge the names that this host's disk would.
	g.run("config", "core.ignoreCase", "false")
	g.run("config", "core.protectNTFS", "false")
	borrowed := filepath.ToSlash(filepath.Join(r.commonDir, "objects"))
	quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(borrowed) + "\"\n"
	g.fail(os.WriteFile(filepath.Join(dir, "objects", "info", "alternates"), []byte(quoted), 0o600))
	if shallow := r.readFile(r.commonDir, "shallow"); shallow != "" {
		g.fail(os.WriteFile(filepath.Join(dir, "shallow"), []byte(shallow), 0o600))
	}
	return &quarantine{git: g, maxBytes: maxBytes, emptyTree: g.store("tree", ""), sizes: map[string]int64{}}
}

func (q *quarantine) limit(bytes int64) {
	if bytes > q.maxBytes {
		q.git.fail(fmt.Errorf("%w: it has over %d MiB", ErrTooLarge, q.maxBytes>>20))
	}
}

// download takes a pack only if fsck finds nothing in it, not even a warning, and no object is missing.
// That covers .git as a name, in all the spellings that some disk takes for it.
func (q *quarantine) download(m Machine, path string, count io.Writer) {
	if q.git.err != nil {
		return
	}
	from, err := m.Open(q.git.ctx, path)
	if err != nil {
		q.git.fail(err)
		return
	}
	defer from.Close()
	pack := &packReader{from: io.LimitReader(io.TeeReader(from, count), q.maxBytes+1)}
	err = q.git.stream(pack, io.Discard, "index-pack", "--stdin", "--fix-thin", "--strict", "--threads=1")
	q.git.fail(pack.err)
	q.limit(pack.read)
	if failure, ok := errors.AsType[*gitError](err); ok {
		err = fmt.Errorf("git's checks refuse the result: %s", failure.complaint)
	}
	q.git.fail(err)
}

// A packReader tells a pack that was cut short on its way from one that is broken.
type packReader struct {
	from io.Reader
	read int64
	err  error
}

func (r *packReader) Read(p []byte) (int, error) {
	n, err := r.from.Read(p)
	r.read += int64(n)
	if err != io.EOF {
		r.err = err
	}
	return n, err
}

// expect checks an ID that a sandbox has given, before any other command sees it.
func (q *quarantine) expect(kind string, ids []string) string {
	if len(ids) != 1 || !objectID.MatchString(ids[0]) || q.git.run("cat-file", "-t", ids[0]) != kind {
		q.git.fail(fmt.Errorf("the sandbox has given %.100q in place of a %s", strings.Join(ids, " "), kind))
		return ""
	}
	return ids[0]
}

// measure bounds what the new objects come to when they are unpacked.
func (q *quarantine) measure(roots []string, manifest string) {
	args := slices.Concat([]string{"rev-list", "--objects-edge-aggressive", "--no-object-names", "^" + manifest}, roots)
	isEdge := func(line string) bool { return strings.HasPrefix(line, "-") }
	ids := slices.DeleteFunc(split(q.git.run(args...), "\n"), isEdge)
	var total int64
	for i, size := range split(q.git.feed(join(ids, "\n"), "cat-file", "--batch-check=%(objectsize)"), "\n") {
		bytes, err := strconv.ParseInt(size, 10, 64)
		q.git.fail(err)
		q.sizes[ids[i]] = bytes
		total += bytes
		q.limit(total)
	}
}

// A change is what has become of one file.
type change struct {
	entry
	// oldID is zeros for a new file.
	oldID string
}

// diff compares trees or commits. It bounds what checking the changes out would write: a few small
// trees can name the same file, or the same empty tree, a billion times.
func (q *quarantine) diff(from, to string) (changes []change) {
	var total int64
	records := q.git.records("diff-tree", "-r", "-t", "-z", "--no-renames", "--ignore-submodules=none", from, to)
	for pair := range slices.Chunk(records, 2) {
		fields := strings.Fields(strings.TrimPrefix(pair[0], ":"))
		oldMode, mode, oldID, id := fields[0], fields[1], fields[2], fields[3]
		if oldMode != modeTree && mode != modeTree {
			changes = append(changes, change{entry{mode, id, pair[1]}, oldID})
			total += q.sizes[id]
			q.limit(total)
		}
	}
	return changes
}

// apply returns the tree of a commit, or a tree, with other entries.
func (q *quarantine) apply(base string, entries []entry) string {
	q.git.run("read-tree", base)
	q.git.updateIndex(entries)
	return q.git.run("write-tree")
}

// release copies the objects that a commit needs to the user's repository, and no others.
// known are commits that the repository has.
func (q *quarantine) release(r repository, commit string, known []string) {
	take := func(pack io.Reader) error { return r.git.stream(pack, io.Discard, "index-pack", "--stdin") }
	q.git.pipeTo(take, join(append(excluded(known), commit), "\n"),
		"pack-objects", "-q", "--stdout", "--revs", "--local", "--window=0", "--delta-base-offset")
}
