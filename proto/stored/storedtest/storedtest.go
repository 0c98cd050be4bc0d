// Package storedtest holds a fixture of each version of each stored format, in
// testdata/FORMAT/VERSION. A fixture is written once, by the release that brought the
// version, and every later release has to open it. The keys in them guard nothing.
package storedtest

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
)

// WriteVariable, if set, lets a test write a fixture that is missing.
const WriteVariable = "SKERRY_WRITE_FIXTURES"

// Later is a version that no release has.
const Later = 99

// root finds testdata from the package under test.
func root() string {
	dir, _ := os.Getwd()
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return filepath.Join(dir, "proto", "stored", "storedtest", "testdata")
}

// Each calls check with a copy of each version's fixture, up to newest. write makes the
// newest one in an empty directory, and is never called once that exists.
func Each(t *testing.T, format string, newest int, write, check func(t *testing.T, dir string)) {
	for version := 1; version <= newest; version++ {
		t.Run(fmt.Sprint(format, "-", version), func(t *testing.T) {
			kept := filepath.Join(root(), format, strconv.Itoa(version))
			if _, err := os.Stat(kept); err != nil {
				if version != newest || os.Getenv(WriteVariable) == "" {
					t.Fatalf("version %d of %s has no fixture; run this test once with %s=1, and commit what it writes",
						version, format, WriteVariable)
				}
				dir := t.TempDir()
				write(t, dir)
				Check(t, os.CopyFS(kept, os.DirFS(dir)))
				Check(t, os.WriteFile(kept+".sha256", []byte(sums(t, kept)), 0o644))
			}
			if written, _ := os.ReadFile(kept + ".sha256"); sums(t, kept) != string(written) {
				t.Fatalf("%s has been changed; restore it, since deployments still hold what it stood for", kept)
			}
			dir := t.TempDir()
			Check(t, os.CopyFS(dir, os.DirFS(kept)))
			check(t, dir)
		})
	}
}

// sums is what sha256sum prints of all files under dir.
func sums(t *testing.T, dir string) string {
	var out strings.Builder
	Check(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(filepath.Join(dir, name))
		fmt.Fprintf(&out, "%x  %s\n", sha256.Sum256(data), name)
		return err
	}))
	return out.String()
}

// Refused checks that open fails, names the file and the fix, and changes nothing in dir.
func Refused(t *testing.T, dir, file string, open func() error) {
	t.Helper()
	before := sums(t, dir)
	err := open()
	if err == nil || !strings.Contains(err.Error(), file) || !strings.Contains(err.Error(), "later release") {
		t.Errorf("got %v, want a refusal that names %s and asks for a later release", err, file)
	}
	if after := sums(t, dir); after != before {
		t.Errorf("the refusal changed the files from\n%sto\n%s", before, after)
	}
}

// Edit changes a file of a copy, and returns a function that changes it back.
func Edit(t *testing.T, path string, edit func([]byte) []byte) (undo func()) {
	t.Helper()
	data, err := os.ReadFile(path)
	Check(t, err)
	old := string(data)
	Check(t, os.WriteFile(path, edit(data), 0o600))
	return func() { Check(t, os.WriteFile(path, []byte(old), 0o600)) }
}

// LaterMessage gives an encoded message the format Later, which is always field 1.
func LaterMessage(data []byte) []byte {
	return protowire.AppendVarint(protowire.AppendTag(data, 1, protowire.VarintType), Later)
}

// UnknownField gives an encoded message a field that no release has.
func UnknownField(data []byte) []byte {
	return protowire.AppendVarint(protowire.AppendTag(data, 9999, protowire.VarintType), 1)
}

// LaterJSON returns an edit that sets the first number with that key to Later.
func LaterJSON(key string) func([]byte) []byte {
	return func(data []byte) []byte {
		before, after, _ := strings.Cut(string(data), `"`+key+`":`)
		return fmt.Appendf(nil, `%s"%s":%d%s`, before, key, Later, strings.TrimLeft(after, " 0123456789"))
	}
}

// Parse reads a message in protobuf's text format. That goes by the names of fields, and
// so shows a fixture's numbers to mean what they meant.
func Parse[M any, P interface {
	*M
	proto.Message
}](t *testing.T, text string) P {
	t.Helper()
	m := P(new(M))
	Check(t, prototext.Unmarshal([]byte(text), m))
	return m
}

// Holds checks that a message is the one in text, whatever the version of its format.
func Holds(t *testing.T, got proto.Message, text string) {
	t.Helper()
	want := got.ProtoReflect().Type().New()
	Check(t, prototext.Unmarshal([]byte(text), want.Interface()))
	if format := want.Descriptor().Fields().ByName("format"); format != nil {
		want.Set(format, got.ProtoReflect().Get(format))
	}
	if !proto.Equal(got, want.Interface()) {
		t.Errorf("got  %v\nwant %v", got, want.Interface())
	}
}

// Equal compares what two values print as.
func Equal(t *testing.T, got, want any) {
	t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

// Check ends the test on an error.
func Check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
