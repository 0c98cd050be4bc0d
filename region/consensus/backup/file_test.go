package backup

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"skerry.dev/skerry/proto/backuppb"
)

const testKey = "skerry_admin_0123"

// A blob is a state machine, and its own snapshot.
type blob struct{ data []byte }

func (b *blob) Apply(*raft.Log) any                 { return nil }
func (b *blob) Snapshot() (raft.FSMSnapshot, error) { return b, nil }
func (b *blob) Release()                            {}

func (b *blob) Persist(sink raft.SnapshotSink) error {
	_, err := sink.Write(b.data)
	return err
}

func (b *blob) Restore(r io.ReadCloser) (err error) {
	b.data, err = io.ReadAll(r)
	return err
}

func write(t *testing.T, failure error, parts ...[]byte) []byte {
	t.Helper()
	var file bytes.Buffer
	w, err := NewWriter(&file, testKey, &backuppb.Header{
		TakenUnixMs: 1000,
		Missing:     map[string]string{"sin": "it is down"},
	})
	for i, data := range parts {
		err = errors.Join(err, Send(&backuppb.Part{Region: []string{Federation, "fra"}[i], Source: "s1"}, &blob{data}, w.Add))
	}
	if err := errors.Join(err, w.Close(failure)); err != nil {
		t.Fatal(err)
	}
	return file.Bytes()
}

func noise(n int) []byte {
	data := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data)
	return data
}

func TestPartsLargerThanAFrameComeBack(t *testing.T) {
	secret, large := noise(64), noise(5 * maxFrameBytes)[64:]
	file := write(t, nil, secret, large)
	if bytes.Contains(file, secret) || bytes.Contains(file, []byte("it is down")) {
		t.Error("the file is not encrypted")
	}
	summary, parts, err := ReadParts(bytes.NewReader(file), testKey, func(region string) bool { return region == "fra" })
	if err != nil || len(summary.Parts) != 2 || summary.TakenAt.Unix() != 1 || summary.Missing["sin"] == "" ||
		len(parts) != 1 {
		t.Fatalf("got %+v, %d parts, %v", summary, len(parts), err)
	}
	var restored blob
	if err := Load(parts["fra"], &restored); err != nil || !bytes.Equal(restored.data, large) {
		t.Errorf("%d of %d bytes came back: %v", len(restored.data), len(large), err)
	}
}

func TestWhatIsRefused(t *testing.T) {
	file := write(t, nil, noise(100), noise(200_000))
	refused := func(what string, file []byte, key, want string) {
		t.Helper()
		if _, err := Read(bytes.NewReader(file), key, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", what, err, want)
		}
	}
	refused("another key", file, testKey+"4", "does not open")
	refused("no key", file, "", "does not open")
	refused("empty", nil, testKey, "not a file that")
	refused("noise", noise(10_000), testKey, "not a file that")
	refused("a later format", bytes.Replace(file, []byte("backup 1"), []byte("backup 2"), 1), testKey,
		"run a later release")
	refused("more after the end", append(slices.Clone(file), 0), testKey, "damaged")
	refused("a failed backup", write(t, errors.New("region fra: gone"), noise(100)), testKey,
		"not finished: region fra: gone")
	for _, at := range []int{30, 300, len(file) / 2, len(file) - 17, len(file) - 1} {
		refused("cut short", file[:at], testKey, "damaged or cut short")
		flipped := slices.Clone(file)
		flipped[at] ^= 1
		refused("a flipped bit", flipped, testKey, "damaged")
	}
}
