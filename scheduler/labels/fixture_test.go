package labels

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/schedulerpb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	labels := map[string]string{
		"sandbox": `watermark: 1000 sandbox {id: "s" tenant: "acme" epoch: 2 paused_unix_ms: 900 saved {id: "p"}
			network {egress {offline: true}}}`,
		"snapshot": `watermark: 2000 snapshot {id: "snap" tenant: "acme" name: "before" saved {id: "sv"} network {}}`,
	}
	storedtest.Each(t, "label", Format, func(t *testing.T, dir string) {
		for name, text := range labels {
			storedtest.Check(t, os.WriteFile(filepath.Join(dir, name), encode(storedtest.Parse[schedulerpb.Label](t, text)),
				0o600))
		}
	}, func(t *testing.T, dir string) {
		for name, text := range labels {
			data, err := os.ReadFile(filepath.Join(dir, name))
			storedtest.Check(t, err)
			label, err := Decode(data)
			storedtest.Check(t, err)
			storedtest.Holds(t, label, text)
			if _, err := Decode(storedtest.LaterMessage(data)); !errors.Is(err, stored.ErrLater) {
				t.Errorf("a later format gave %v", err)
			}
		}
	})
}
