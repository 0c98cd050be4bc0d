package endpoints

import (
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestFixtures(t *testing.T) {
	prod := Endpoint{Name: "prod", URL: "https://skerry.example", APIKey: "e2b_00", AdminKey: "skerry_admin_00"}
	add := func() error {
		_, err := Update(func(s *Saved) error { return s.Add(prod, true) })
		return err
	}
	storedtest.Each(t, "endpoints", formatVersion, func(t *testing.T, dir string) {
		t.Setenv("XDG_CONFIG_HOME", dir)
		storedtest.Check(t, add())
	}, func(t *testing.T, dir string) {
		t.Setenv("XDG_CONFIG_HOME", dir)
		saved, err := Load()
		storedtest.Check(t, err)
		storedtest.Equal(t, []any{saved.Current, saved.Endpoints}, []any{"prod", []Endpoint{prod}})

		path := filepath.Join(dir, "skerry", "endpoints.json")
		storedtest.Edit(t, path, storedtest.LaterJSON("version"))
		storedtest.Refused(t, dir, path, add)
	})
}
