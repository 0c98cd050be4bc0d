package parts

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skerry.dev/skerry/node/instance/kept"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/parts"
)

var runsc = parts.Key{Kind: nodepb.Part_KIND_RUNTIME, Name: "v1+1"}

// A folderHost has each part in a folder of its own.
type folderHost string

func (h folderHost) PartFiles(key parts.Key) (map[string]string, error) {
	dir, files := filepath.Join(string(h), key.Name), map[string]string{}
	return files, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[name] = filepath.Join(dir, name)
		}
		return err
	})
}

func (h folderHost) AddPart(key parts.Key, dir string) error {
	return os.Rename(dir, filepath.Join(string(h), key.Name))
}

type node struct {
	*testing.T
	*Keeper
	host folderHost
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func openStore(t *testing.T, dir string) *store.Store {
	b, err := bucket.Open(t.Context(), dir)
	check(t, err)
	s, err := store.New(b, nil)
	check(t, err)
	return s
}

func newStore(t *testing.T) (*store.Store, string) {
	dir := t.TempDir()
	s := openStore(t, dir)
	check(t, s.Found(t.Context(), "region"))
	return s, dir
}

func newNode(t *testing.T, s *store.Store) node {
	host := folderHost(t.TempDir())
	keeper, err := Open(Config{Host: host, Store: s, Dir: t.TempDir(), MakeRoom: func(int64) error { return nil }})
	check(t, err)
	return node{t, keeper, host}
}

func program(seed byte) []byte {
	data := make([]byte, 1<<20)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data[:len(data)/2]) // the rest is a hole
	return data
}

func (n node) write(name string, data []byte) {
	path := filepath.Join(string(n.host), runsc.Name, name)
	check(n.T, os.MkdirAll(filepath.Dir(path), 0o700))
	check(n.T, os.WriteFile(path, data, 0o600))
}

func (n node) storeRuntime(how Check) *nodepb.Part {
	n.Helper()
	stored, err := n.Store(n.Context(), []parts.Key{runsc, {Name: "one that it lacks"}}, how)
	check(n.T, err)
	if len(stored) != 1 {
		n.Fatalf("it has stored %v", stored)
	}
	return stored[0]
}

func (n node) wantProgram(name string, want []byte) {
	n.Helper()
	got, err := os.ReadFile(filepath.Join(string(n.host), runsc.Name, name))
	if err != nil || !bytes.Equal(got, want) {
		n.Errorf("%s is not what was stored: %v", name, err)
	}
}

func (n node) wantRefusal(part *nodepb.Part) {
	n.Helper()
	if err := n.Install(n.Context(), part); !errors.Is(err, ErrDamaged) {
		n.Fatalf("got %v, want ErrDamaged", err)
	}
	if left, _ := os.ReadDir(string(n.host)); len(left) > 0 {
		n.Fatalf("the host has been given %v", left)
	}
}

func TestAPartReachesANewHostThroughACopyOfTheStore(t *testing.T) {
	s, _ := newStore(t)
	old := newNode(t, s)
	old.write("runsc", program(1))
	old.write("bin/sentry", program(2))
	part := old.storeRuntime(Exists)

	copied := openStore(t, t.TempDir())
	_, err := s.Copy(t.Context(), copied, store.CopyOptions{})
	check(t, err)
	check(t, copied.Join(t.Context(), "region"))
	fresh := newNode(t, copied)
	check(t, fresh.Install(t.Context(), part))
	fresh.wantProgram("runsc", program(1))
	fresh.wantProgram("bin/sentry", program(2))
	if again := fresh.storeRuntime(Exists); !bytes.Equal(again.Digest, part.Digest) {
		t.Errorf("the new host calls it %x, and the old one %x", again.Digest, part.Digest)
	}
}

// Each of these is whole by the store's own checks, which anybody who can write it can satisfy.
func TestWhatDiffersFromTheRecordIsNeverInstalled(t *testing.T) {
	other := filepath.Join(t.TempDir(), "other")
	check(t, os.WriteFile(other, program(9), 0o600))
	for name, replace := range map[string]func(right string) store.Files{
		"other contents": func(string) store.Files { return store.Files{"runsc": {other}} },
		"another name":   func(right string) store.Files { return store.Files{"jailer": {right}} },
		"one more file":  func(right string) store.Files { return store.Files{"runsc": {right}, "more": {other}} },
		"a path outside": func(right string) store.Files { return store.Files{"..%2Frunsc": {right}} },
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := newStore(t)
			old, fresh := newNode(t, s), newNode(t, s)
			old.write("runsc", program(1))
			part := old.storeRuntime(Exists)
			files := replace(filepath.Join(string(old.host), runsc.Name, "runsc"))
			_, err := s.Put(t.Context(), refOf(part), &nodepb.Snapshot{Format: nodepb.Format}, files, store.PutOptions{})
			check(t, err)
			fresh.wantRefusal(part)

			old.storeRuntime(Rewrite)
			check(t, fresh.Install(t.Context(), part))
			fresh.wantProgram("runsc", program(1))
		})
	}
}

func TestAnImageThatTemplatesAreBuiltOnIsStoredAsALayer(t *testing.T) {
	for _, stock := range []string{"debian", "another"} {
		s, _ := newStore(t)
		old, fresh := newNode(t, s), newNode(t, s)
		old.cfg.Stock = stock
		path := filepath.Join("debian", kept.ImagePartFile)
		check(t, os.Mkdir(filepath.Join(string(old.host), "debian"), 0o700))
		check(t, os.WriteFile(filepath.Join(string(old.host), path), program(1), 0o600))
		stored, err := old.Store(t.Context(), []parts.Key{{Name: "debian"}}, Exists)
		check(t, err)
		before, err := s.Manifest(t.Context(), refOf(stored[0]))
		check(t, err)

		id, err := old.StoreAsLayer(t.Context(), "debian")
		check(t, err)
		after, err := s.Manifest(t.Context(), refOf(stored[0]))
		check(t, err)
		if isRewritten := before.Claim != after.Claim; !id.Shared() || isRewritten != (stock == "another") {
			t.Errorf("with the stock image %s it is %v, and its claim went from %q to %q", stock, id, before.Claim, after.Claim)
		}
		check(t, fresh.Install(t.Context(), stored[0]))
		if got, err := os.ReadFile(filepath.Join(string(fresh.host), path)); err != nil || !bytes.Equal(got, program(1)) {
			t.Errorf("the new host has another image: %v", err)
		}
	}
}

func TestALostPartIsStoredAgain(t *testing.T) {
	s, dir := newStore(t)
	old, fresh := newNode(t, s), newNode(t, s)
	old.write("runsc", program(1))
	part := old.storeRuntime(Exists)

	check(t, s.Discard(t.Context(), []*nodepb.StoredRef{refOf(part)}))
	fresh.wantRefusal(part)
	old.storeRuntime(Exists)

	manifest := filepath.Join(dir, "snapshots", refOf(part).Tenant, refOf(part).Id)
	check(t, os.WriteFile(manifest, []byte("spoilt"), 0o600))
	fresh.wantRefusal(part)
	old.storeRuntime(Readable)
	check(t, fresh.Install(t.Context(), part))
}

func TestAFileThatHasChangedIsNotStoredUnderItsOldDigest(t *testing.T) {
	s, _ := newStore(t)
	old := newNode(t, s)
	old.write("runsc", program(1))
	before := old.storeRuntime(Exists)
	old.write("runsc", program(2))
	if after := old.storeRuntime(Rewrite); bytes.Equal(before.Digest, after.Digest) {
		t.Error("the digest has stayed the same")
	}
	fresh := newNode(t, s)
	check(t, fresh.Install(t.Context(), before))
	fresh.wantProgram("runsc", program(1))
}

func TestAFullDiskIsNotBlamedOnTheStore(t *testing.T) {
	s, _ := newStore(t)
	old, fresh := newNode(t, s), newNode(t, s)
	old.write("runsc", program(1))
	fresh.cfg.MakeRoom = func(int64) error { return errors.New("the disk is full") }
	err := fresh.Install(t.Context(), old.storeRuntime(Exists))
	if err == nil || errors.Is(err, ErrDamaged) || !strings.Contains(err.Error(), "the disk is full") {
		t.Error(err)
	}
}

// Regions' records and backups hold these. The value is sha256sum's, of "1 a 2\nhi".
func TestTheDigestNeverChanges(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte("hi"), 0o600))
	digest, err := digestOf(t.Context(), map[string]string{"a": path})
	check(t, err)
	if got := hex.EncodeToString(digest); got != "f918c0a3b644e538966e7ac2d169c4776ef261c6c8bd049d3de065292740ccf3" {
		t.Error(got)
	}
}
