package network

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/tools/test/need"
)

func checker(t *testing.T) func(error) {
	return func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
}

// interceptingHub returns a hub that takes all traffic itself, until the test ends.
func interceptingHub(t *testing.T) (*Hub, *Datagrams) {
	t.Helper()
	need.Root(t)
	return interceptingHubAt(t, filepath.Join(t.TempDir(), "hub"))
}

func interceptingHubAt(t *testing.T, pin string) (*Hub, *Datagrams) {
	t.Helper()
	check := checker(t)
	hub, err := OpenHub(pin)
	check(err)
	t.Cleanup(func() {
		hub.Close()
		check(RemoveHub(pin))
	})
	streams, datagrams, err := hub.Intercept()
	check(err)
	t.Cleanup(func() {
		datagrams.Close()
		streams.Close()
	})
	return hub, datagrams
}
