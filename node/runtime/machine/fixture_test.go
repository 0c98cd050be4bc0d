package machine

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	id := processID{PID: 1 << 30, Started: 12345} // above any kernel's limit
	storedtest.Each(t, "process", processFormat, func(t *testing.T, dir string) {
		storedtest.Check(t, (&Process{id: id}).Save(dir))
	}, func(t *testing.T, dir string) {
		var saved savedProcess
		path := filepath.Join(dir, processFile)
		text, _ := os.ReadFile(path)
		storedtest.Check(t, json.Unmarshal(text, &saved))
		_, err := AdoptProcess(dir)
		storedtest.Equal(t, []any{saved.processID, errors.Is(err, ErrGone)}, []any{id, true})

		storedtest.Edit(t, path, storedtest.LaterJSON("format"))
		storedtest.Refused(t, dir, path, func() error { _, err := AdoptProcess(dir); return err })
	})
}
