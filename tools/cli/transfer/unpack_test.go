package transfer

import (
	"archive/tar"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"

	"skerry.dev/skerry/tools/cli/progress"
)

// archiveOf takes entries as "dir/", "file", "link -> target" and "name => file".
func archiveOf(t *testing.T, entries ...string) []byte {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	for _, entry := range entries {
		header := &tar.Header{Name: entry, Typeflag: tar.TypeReg, Mode: 0o6644, Size: 3}
		if name, target, ok := strings.Cut(entry, " -> "); ok {
			header = &tar.Header{Name: name, Typeflag: tar.TypeSymlink, Linkname: target}
		} else if name, target, ok := strings.Cut(entry, " => "); ok {
			header = &tar.Header{Name: name, Typeflag: tar.TypeLink, Linkname: target}
		} else if strings.HasSuffix(entry, "/") {
			header = &tar.Header{Name: entry, Typeflag: tar.TypeDir}
		}
		check(t, archive.WriteHeader(header))
		_, err := archive.Write([]byte("new")[:header.Size])
		check(t, err)
	}
	check(t, archive.Close())
	return buffer.Bytes()
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// describe lists all that is under dir, but for directories that hold something.
func describe(t *testing.T, dir string) string {
	var found []string
	check(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		name := strings.TrimPrefix(path, dir+"/")
		if target, err := os.Readlink(path); err == nil {
			found = append(found, name+"->"+target)
		} else if text, err := os.ReadFile(path); err == nil {
			if info, _ := entry.Info(); info.Mode()&^fs.ModePerm != 0 {
				t.Errorf("%s has mode %v", name, info.Mode())
			}
			found = append(found, name+"="+string(text))
		} else if inside, _ := os.ReadDir(path); len(inside) == 0 {
			found = append(found, name+"/")
		}
		return err
	}))
	return strings.Join(found, " ")
}

func TestADownloadStaysInItsTarget(t *testing.T) {
	const untouched = "outside=old target/file=old target/up->.."
	cut := func(archive []byte) io.Reader { return bytes.NewReader(archive[:3*512+1]) }
	failing := func(archive []byte) io.Reader {
		return io.MultiReader(bytes.NewReader(archive), iotest.ErrReader(errors.New("tar has failed")))
	}
	for name, test := range map[string]struct {
		entries []string
		stream  func([]byte) io.Reader
		want    string // empty for an error, and no change
		skipped int
	}{
		"a tree": {entries: []string{"./", "./file", "./d/", "./d/link -> ../file", "./d/same => ./file"},
			want: "outside=old target/d/link->../file target/d/same=new target/file=new target/up->.."},
		"a name that climbs":             {entries: []string{"file", "../outside"}},
		"an absolute name":               {entries: []string{"file", "OUTSIDE"}},
		"through a link that was there":  {entries: []string{"file", "up/", "up/outside"}},
		"through a link of its own":      {entries: []string{"l -> ..", "l/outside"}, skipped: 1},
		"a file in place of a link":      {entries: []string{"up"}, want: "outside=old target/file=old target/up=new"},
		"a directory in place of a file": {entries: []string{"a", "file/"}},
		"a stream that is cut":           {entries: []string{"file", "other"}, stream: cut},
		"a failure after the end":        {entries: []string{"file"}, stream: failing},
		"links that lead out": {
			entries: []string{"a -> ../outside", "b -> /", "c => ../outside"},
			want:    untouched,
			skipped: 3,
		},
		"a link that climbs after another": {
			entries: []string{"a -> .", "b -> a/..", "a/c -> .."},
			want:    "outside=old target/a->. target/file=old target/up->..",
			skipped: 2,
		},
		"a second name for a link": {
			entries: []string{"d/", "d/a -> ..", "b => d/a"},
			want:    "outside=old target/d/a->.. target/file=old target/up->..",
			skipped: 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			j := &job{Summary: Summary{Destination: dir + "/target"}, progress: progress.Start(io.Discard, "")}
			check(t, errors.Join(os.Mkdir(j.Destination, 0o755), os.Symlink("..", j.Destination+"/up"),
				os.WriteFile(j.Destination+"/file", []byte("old"), 0o644), os.WriteFile(dir+"/outside", []byte("old"), 0o644)))
			for i := range test.entries {
				test.entries[i] = strings.Replace(test.entries[i], "OUTSIDE", dir+"/outside", 1)
			}
			archive := archiveOf(t, test.entries...)
			var stream io.Reader = bytes.NewReader(archive)
			if test.stream != nil {
				stream = test.stream(archive)
			}
			err := j.unpack(stream)
			got := describe(t, dir)
			if (err != nil) != (test.want == "") || got != cmp.Or(test.want, untouched) || len(j.Skipped) != test.skipped {
				t.Errorf("left %s\nwith error %v, and skipped %q", got, err, j.Skipped)
			}
		})
	}
}

func TestAFileIsReplacedWholeOrNotAtAll(t *testing.T) {
	dir := t.TempDir()
	path := dir + "/file"
	check(t, os.WriteFile(path, []byte("old"), 0o600))
	err := save(path, io.MultiReader(strings.NewReader("ne"), iotest.ErrReader(io.ErrUnexpectedEOF)), 0o666)
	if got := describe(t, dir); err == nil || got != "file=old" {
		t.Errorf("left %s, with error %v", got, err)
	}
	check(t, save(path, strings.NewReader("new"), 0o666))
	info, err := os.Stat(path)
	check(t, err)
	if got := fmt.Sprint(describe(t, dir), " ", info.Mode()); got != "file=new -rw-------" {
		t.Errorf("left %s", got)
	}
}
