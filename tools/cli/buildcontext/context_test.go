package buildcontext

import (
	"archive/tar"
	"bytes"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klauspost/compress/zstd"

	"skerry.dev/skerry/proto/dockerfile"
)

// contextOf takes "file=contents" and "symlink->target".
func contextOf(t *testing.T, files ...string) (dir string) {
	dir = t.TempDir()
	for _, file := range files {
		name, contents, isFile := strings.Cut(file, "=")
		if !isFile {
			name, contents, _ = strings.Cut(file, "->")
		}
		path := filepath.Join(dir, name)
		err := os.MkdirAll(filepath.Dir(path), 0o755)
		if err == nil && isFile {
			err = os.WriteFile(path, []byte(contents), 0o644)
		} else if err == nil {
			err = os.Symlink(contents, path)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func plan(t *testing.T, dir, text string) (*Plan, error) {
	context, err := Open(dir, filepath.Join(dir, "Dockerfile"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = context.Close() })
	return context.Plan(text, dockerfile.Options{})
}

// namesIn lists an upload.
func namesIn(t *testing.T, p *Plan, source string) (names string) {
	var data bytes.Buffer
	if err := p.Uploads[p.Hashes[source]](&data); err != nil {
		t.Fatal(err)
	}
	plain, _ := zstd.NewReader(&data)
	defer plain.Close()
	entries := tar.NewReader(plain)
	for h, err := entries.Next(); err == nil; h, err = entries.Next() {
		names += fmt.Sprintf(" %s%s", h.Name, h.Linkname)
	}
	return names
}

func TestOnlyWhatIsReadIsSent(t *testing.T) {
	dir := contextOf(t, "a=1", "b=2", "bin/amd64=3", "bin/arm64=4", "only/arm64=5")
	for text, want := range map[string]string{
		"FROM i\nARG SRC=a\nCOPY $SRC ../b $FROM_IMAGE/":                           "a b",
		"FROM i\nENV SRC=${FROM_IMAGE:+a}\nCOPY $SRC /":                            ".",
		"FROM i AS unused\nCOPY missing /\nFROM i\nCOPY --from=j b /":              "",
		"FROM i AS one\nONBUILD COPY $SRC /\nENV SRC=b\nFROM one":                  "b",
		"FROM i\nADD https://host.test/a none* /":                                  "none*",
		"FROM i\nRUN --mount=src=a,dst=/a --mount=type=cache,dst=$FROM_IMAGE true": "a",
		"FROM i\nRUN --mount=target=. true":                                        ".",
		"FROM i\nRUN --mount=type=cache,dst=/c,uid=$FROM_IMAGE true":               ".",
		"FROM i\nARG TARGETARCH\nCOPY bin/$TARGETARCH only/$TARGETARCH /":          "bin/amd64 bin/arm64 only/arm64",
	} {
		p, err := plan(t, dir, text)
		if got := strings.Join(slices.Sorted(maps.Keys(p.Hashes)), " "); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestRefusals(t *testing.T) {
	outside := contextOf(t, "secret=1")
	dir := contextOf(t, "hidden=1", ".dockerignore=hidden", "out->"+outside)
	for source, want := range map[string]string{
		"none":                         `line 2: COPY: the context has no "none"`,
		"hidden":                       "leaves nothing",
		"out/secret":                   "escapes",
		"../" + filepath.Base(outside): "has no",
	} {
		if _, err := plan(t, dir, "FROM a\nCOPY "+source+" /"); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s: got %v, want %s", source, err, want)
		}
	}
}

func TestFilesGoByTheirContents(t *testing.T) {
	dir := contextOf(t, "src/a=1", "src/link->/etc/passwd", "logs/x.log=1", "logs/keep.log=1",
		".dockerignore=logs\n!logs/keep.log\n.dockerignore")
	pack := func() (hash, names string) {
		p, err := plan(t, dir, "FROM a\nCOPY . /")
		if err != nil {
			t.Fatal(err)
		}
		return p.Hashes["."], namesIn(t, p, ".")
	}
	first, names := pack()
	if names != " . logs logs/keep.log src src/a src/link/etc/passwd" {
		t.Error(names)
	}
	file := filepath.Join(dir, "src", "a")
	if err := os.Chtimes(file, time.Unix(1, 0), time.Unix(1, 0)); err != nil {
		t.Fatal(err)
	}
	if touched, _ := pack(); touched != first {
		t.Error("a new time has changed the hash")
	} else if err := os.WriteFile(file, []byte("2"), 0); err != nil {
		t.Fatal(err)
	} else if changed, _ := pack(); changed == first {
		t.Error("new contents have not changed the hash")
	}
}

func TestADockerfileMayHaveItsOwnIgnoredFiles(t *testing.T) {
	dir := contextOf(t, "a=1", "b=2", ".dockerignore=a", "Dockerfile.dockerignore=\ufeff*\r\n!a\r\n")
	p, err := plan(t, dir, "FROM a\nCOPY . /")
	if err != nil {
		t.Fatal(err)
	}
	if names := namesIn(t, p, "."); names != " . a" {
		t.Error(names)
	}
}

func TestTextIsReadAsItWasSaved(t *testing.T) {
	for saved, want := range map[string]string{
		"\ufeffa\né":                  "a\né",
		"\xff\xfea\x00\n\x00\xe9\x00": "a\né",
		"\xfe\xff\x00a\x00\n\x00\xe9": "a\né",
		"a\ré":                        "a\né",
		"# caf\xe9\na":                "# caf?\na",
		"a\nENV NAME=caf\xe9":         "line 2 is not in UTF-8",
	} {
		text, err := ReadText(filepath.Join(contextOf(t, "f="+saved), "f"))
		if text != want && !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q: got %q, %v", saved, text, err)
		}
	}
}
