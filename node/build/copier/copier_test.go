package copier

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	"skerry.dev/skerry/node/rootfs"
)

// tarOf takes "dir/", "file=contents", "symlink->target" and "link=>file". All belong to user 7.
func tarOf(modified time.Time, entries ...string) []byte {
	var data bytes.Buffer
	w := tar.NewWriter(&data)
	for _, entry := range entries {
		h := &tar.Header{Typeflag: tar.TypeDir, Name: entry, Mode: 0o750, Uid: 7, Gid: 7, ModTime: modified}
		var contents string
		if name, target, ok := strings.Cut(entry, "->"); ok && !strings.Contains(name, "=") {
			h.Typeflag, h.Name, h.Linkname = tar.TypeSymlink, name, target
		} else if name, rest, ok := strings.Cut(entry, "="); ok && strings.HasPrefix(rest, ">") {
			h.Typeflag, h.Name, h.Linkname = tar.TypeLink, name, rest[1:]
		} else if ok {
			h.Typeflag, h.Name, h.Mode, h.Size, contents = tar.TypeReg, name, 0o640, int64(len(rest)), rest
		}
		_ = w.WriteHeader(h) // to memory
		_, _ = io.WriteString(w, contents)
	}
	_ = w.Close()
	return data.Bytes()
}

func treeOf(t *testing.T, modified time.Time, entries ...string) *rootfs.Tree {
	tree, data := rootfs.New(), tarOf(modified, entries...)
	if err := tree.Apply(t.Context(), io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))); err != nil {
		t.Fatal(err)
	}
	return tree
}

func gzipped(data []byte) string {
	var packed bytes.Buffer
	w := gzip.NewWriter(&packed)
	_, _ = w.Write(data) // to memory
	_ = w.Close()
	return packed.String()
}

type instruction struct {
	Copy
	sources         string
	parents, unpack bool
}

// layer lists what an instruction adds, as NAME[->TARGET]:MODE:UID.
func (in instruction) layer(t *testing.T) string {
	packed := gzipped(tarOf(time.Time{}, "./", "bin/", "bin/x=1", "twin=>bin/x"))
	from := treeOf(t, time.Time{}, "a.txt=1", "b.txt=2", "app.jar=3", "link->a.txt", "loop->.",
		"src/", "src/bin/", "src/bin/x=1", "src/twin=>src/bin/x", "src/link->/etc/passwd",
		"deep/", "deep/er/", "deep/er/c.txt=3", "deep/er/d.md=4",
		"packed="+packed, "cut="+packed[:len(packed)-4], "plain.gz="+gzipped([]byte("text")),
		"evil="+string(tarOf(time.Time{}, "../x=1")))
	in.To = treeOf(t, time.Time{}, "usr/bin/", "bin->usr/bin", "file=1", "out->../../../tmp", "dirs/a.txt/")
	for source := range strings.FieldsSeq(in.sources) {
		found, err := Find(from, source, in.parents)
		if err != nil {
			return err.Error()
		}
		for _, s := range found {
			s.Unpack = in.unpack
			in.Sources = append(in.Sources, s)
		}
	}
	var data bytes.Buffer
	if err := in.Write(t.Context(), &data); err != nil {
		return err.Error()
	}
	var listed []string
	entries := tar.NewReader(&data)
	for h, err := entries.Next(); err == nil; h, err = entries.Next() {
		listed = append(listed, fmt.Sprintf("%s:%o:%d", strings.TrimSuffix(h.Name+"->"+h.Linkname, "->"), h.Mode, h.Uid))
	}
	return strings.Join(listed, " ")
}

func TestDockersRules(t *testing.T) {
	to := func(destination string) Copy { return Copy{Destination: destination} }
	for _, c := range []struct {
		instruction
		want string
	}{
		{instruction{sources: "a.txt", Copy: to("/new/name")}, "new:755:0 new/name:640:7"},
		{instruction{sources: "a.txt", Copy: to("/new/")}, "new:755:0 new/a.txt:640:7"},
		{instruction{sources: "a.txt", Copy: to("/bin")}, "usr/bin/a.txt:640:7"},
		{instruction{sources: "a.txt", Copy: to("/out/")}, "tmp:755:0 tmp/a.txt:640:7"},
		{instruction{sources: "*.jar none*", Copy: to("/name")}, "name:640:7"},
		{instruction{sources: "*.txt", Copy: to("/new")}, "new:755:0 new/a.txt:640:7 new/b.txt:640:7"},
		{instruction{sources: "../link", Copy: to("/")}, "link:640:7"},
		{instruction{sources: "src", Copy: to("/")}, "usr/bin/x:640:7 link->/etc/passwd:777:7 twin->usr/bin/x:640:7"},
		{
			instruction{sources: "deep", Copy: Copy{Destination: "/n", Owner: &Owner{1, 2}, Mode: "a+X,u+s"}},
			"n:755:1 n/er:4751:1 n/er/c.txt:4640:1 n/er/d.md:4640:1",
		},
		{
			instruction{sources: "deep a.txt", Copy: Copy{Destination: "/", Mode: "0444", Exclude: []string{"**/*.txt"}}},
			"er:444:7 er/d.md:444:7",
		},
		{instruction{sources: "deep/**/*.md", parents: true, Copy: to("/")}, "deep:750:7 deep/er:750:7 deep/er/d.md:640:7"},
		{instruction{sources: "deep/./er/c.txt", parents: true, Copy: to("/")}, "er:750:7 er/c.txt:640:7"},
		{instruction{sources: "packed", unpack: true, Copy: to("/")}, "bin/x:640:7 twin->bin/x:750:7"},
		{instruction{sources: "plain.gz", unpack: true, Copy: to("/")}, "plain.gz:640:7"},
		{instruction{sources: "packed", Copy: to("/")}, "packed:640:7"},

		{instruction{sources: "none", Copy: to("/")}, "/none does not exist"},
		{instruction{sources: "src", Copy: to("/file")}, "/file is not a directory"},
		{instruction{sources: "a.txt", Copy: to("/dirs")}, "/dirs/a.txt is a directory, so a file cannot be copied onto it"},
		{instruction{sources: "a.txt", Copy: Copy{Mode: "999"}}, `--chmod takes a mode such as 644 or u+x, not "999"`},
		{
			instruction{sources: "evil", unpack: true, Copy: to("/n")},
			`the archive evil: "../x": it lies outside the destination`,
		},
		{instruction{sources: "cut", unpack: true, Copy: to("/n")}, "the archive cut: unexpected EOF"},
	} {
		if got := c.layer(t); got != c.want {
			t.Errorf("%s to %s:\n got %s\nwant %s", c.sources, c.Destination, got, c.want)
		}
	}
}

func TestADigestGoesByAllButTimes(t *testing.T) {
	digest := func(modified int64, file string) string {
		sources, _ := Find(treeOf(t, time.Unix(modified, 0), file), ".", false)
		sum, err := (&Copy{Sources: sources, To: rootfs.New(), Destination: "/new"}).Digest(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return sum
	}
	if first := digest(1, "a=1"); first != digest(2, "a=1") || first == digest(1, "a=2") || first == digest(1, "b=1") {
		t.Error("it does not")
	}
}
