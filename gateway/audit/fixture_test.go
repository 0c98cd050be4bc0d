package audit

import (
	"path/filepath"
	"testing"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	event := api.AuditEvent{
		Time: time.Unix(1700000000, 0).UTC(), Tenant: "acme", KeyID: "k1", Scope: "user", Client: "192.0.2.7",
		Action: "POST /sandboxes", Target: "base", Created: []string{"box"}, Status: 201,
	}
	open := func(t *testing.T, dir string) *Log {
		log, err := Open(dir)
		storedtest.Check(t, err)
		t.Cleanup(func() { log.Close() })
		return log
	}
	storedtest.Each(t, "audit", api.AuditFormat, func(t *testing.T, dir string) {
		storedtest.Check(t, open(t, dir).Write(event))
	}, func(t *testing.T, dir string) {
		log := open(t, dir)
		events, err := log.Read("acme", 10)
		if err != nil || len(events) != 1 {
			t.Fatalf("got %v and %v", events, err)
		}
		events[0].Format = 0
		storedtest.Equal(t, events[0], event)

		storedtest.Edit(t, filepath.Join(dir, "audit.jsonl"), storedtest.LaterJSON("format"))
		storedtest.Refused(t, dir, "audit.jsonl", func() error { _, err := log.Read("", 10); return err })
	})
}
