package directory

import (
	"log/slog"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

func TestFixtures(t *testing.T) {
	const contents = `version: 12 killed_key_ids: "k3" lease_statuses {key: "sjc" value {generation: 2}}
		tenants {key: "acme" value {id: "acme" max_sandboxes: 10}}
		keys {key: "aa" value {id: "k1" tenant: "acme" sha256: "aa"}}
		regions {key: "sjc" value {name: "sjc" latitude: 37.36 schedulers {name: "s1" address: "127.0.0.1:7000"}}}
		templates {key: "base" value {id: "base" pool_size: 4 spec {cpus: 2}}}
		secrets {key: "acme/token" value {name: "token" sealed: "\x01"}}`
	creds := identitytest.NewIssuer(t)(identity.Gateway, "", "g")
	open := func(dir string) (*Cache, error) {
		return Open(filepath.Join(dir, "directory"), []*directorypb.Member{{Name: "s1", Address: "127.0.0.1:7000"}}, creds,
			creds.Connect, slog.New(slog.DiscardHandler))
	}
	storedtest.Each(t, "directory", directorypb.Format, func(t *testing.T, dir string) {
		cache, err := open(dir)
		storedtest.Check(t, err)
		d := storedtest.Parse[directorypb.Directory](t, contents)
		d.Format = directorypb.Format
		storedtest.Check(t, cache.install(d))
	}, func(t *testing.T, dir string) {
		cache, err := open(dir)
		storedtest.Check(t, err)
		storedtest.Holds(t, cache.Current(), contents)

		// From a federation that has been upgraded, and from the disk.
		storedtest.Refused(t, dir, "old copy", func() error {
			return cache.install(&directorypb.Directory{Format: storedtest.Later, Version: 13})
		})
		storedtest.Edit(t, filepath.Join(dir, "directory"), storedtest.LaterMessage)
		storedtest.Refused(t, dir, filepath.Join(dir, "directory"), func() error { _, err := open(dir); return err })
	})
}

func TestJournalFixtures(t *testing.T) {
	storedtest.Each(t, "directory-journal", directorypb.Format, func(t *testing.T, dir string) {
		writeJournal(t, openIn(t, dir))
	}, func(t *testing.T, dir string) {
		cache := openIn(t, dir)
		storedtest.Holds(t, cache.Current(), `version: 14 keys {key: "bb" value {id: "k2"}} killed_key_ids: "k1"`)
		storedtest.Equal(t, []any{len(cache.Current().Keys), namesIn(cache)}, "[1 [new]]")

		storedtest.Check(t, cache.file.append(&directorypb.Delta{Format: storedtest.Later}))
		path := filepath.Join(dir, "directory")
		storedtest.Refused(t, dir, path, func() error { _, err := ReadFile(path); return err })
	})
}
