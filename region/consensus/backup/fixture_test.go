package backup

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

// A part is a log's snapshot, which has fixtures of its own.
func TestFixtures(t *testing.T) {
	all := func(string) bool { return true }
	storedtest.Each(t, "backup", Format, func(t *testing.T, dir string) {
		storedtest.Check(t,
			os.WriteFile(filepath.Join(dir, "backup"), write(t, nil, []byte("the directory"), []byte("the record")), 0o600))
	}, func(t *testing.T, dir string) {
		file, _ := os.ReadFile(filepath.Join(dir, "backup"))
		summary, parts, err := ReadParts(bytes.NewReader(file), testKey, all)
		storedtest.Check(t, err)
		storedtest.Equal(t, []any{summary.TakenAt.Unix(), summary.Missing, summary.Parts[1].Source},
			"[1 map[sin:it is down] s1]")
		for group, want := range map[string]string{Federation: "the directory", "fra": "the record"} {
			var got blob
			storedtest.Check(t, Load(parts[group], &got))
			storedtest.Equal(t, string(got.data), want)
		}

		_, rest, _ := bytes.Cut(file, []byte("\n"))
		storedtest.Refused(t, dir, "the backup", func() error {
			_, _, err := ReadParts(bytes.NewReader(append([]byte("skerry-backup 99\n"), rest...)), testKey, all)
			return err
		})
	})
}
