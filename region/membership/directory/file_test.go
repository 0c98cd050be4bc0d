package directory

import (
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
)

func openIn(t *testing.T, dir string) *Cache {
	t.Helper()
	creds := identitytest.NewIssuer(t)(identity.Gateway, "", "g")
	seeds := []*directorypb.Member{{Name: "s1", Address: "127.0.0.1:7000"}}
	cache, err := Open(filepath.Join(dir, "directory"), seeds, creds, creds.Connect, slog.New(slog.DiscardHandler))
	storedtest.Check(t, err)
	return cache
}

func namesIn(cache *Cache) (names []string) {
	for template := range cache.Templates().All() {
		names = append(names, template.Name)
	}
	return names
}

// advance installs a delta that leads to the cache's next version.
func advance(t *testing.T, cache *Cache, text string) {
	t.Helper()
	delta := storedtest.Parse[directorypb.Delta](t, text)
	delta.Format = directorypb.Format
	delta.Since = cache.Current().Version
	delta.Version = delta.Since + 1
	after := cache.Templates().Without(delta.RemovedTemplates...).With(0, delta.Templates...)
	delta.TemplatesChecksum = after.Usage().Checksum
	storedtest.Check(t, cache.installDelta(delta))
}

const allSettings = `settings_version: 12 settings {format: 1 keys {key: "aa" value {id: "k1"}}}`

// writeJournal saves version 12 whole, and two deltas after it.
func writeJournal(t *testing.T, cache *Cache) {
	storedtest.Check(t, cache.install(storedtest.Parse[directorypb.Directory](t, `format: 1 version: 12
		keys {key: "aa" value {id: "k1"}} own_templates {key: "acme/old" value {tenant: "acme" name: "old"}}`)))
	advance(t, cache, allSettings+` templates {tenant: "acme" name: "new" updated_unix_ms: 5 build_count: 1}`)
	advance(t, cache, `settings_since: 12 settings_version: 14 removed_templates {tenant: "acme" name: "old"}
		settings {keys {key: "bb" value {id: "k2"}} killed_key_ids: "k1"} removed_settings {field: 4 keys: "aa"}`)
}

func TestAPowerCutLosesOnlyTheChangeThatWasBeingSaved(t *testing.T) {
	dir := t.TempDir()
	cache := openIn(t, dir)
	writeJournal(t, cache)
	path := cache.file.path
	whole, err := os.ReadFile(path)
	storedtest.Check(t, err)

	var versions []uint64
	for size := cache.file.baseBytes; size < len(whole); size++ {
		for _, torn := range [][]byte{whole[:size], slices.Concat(whole[:size], make([]byte, len(whole)-size))} {
			storedtest.Check(t, os.WriteFile(path, torn, 0o600))
			saved, err := ReadFile(path)
			storedtest.Check(t, err)
			versions = append(versions, saved.Version)
		}
	}
	storedtest.Equal(t, slices.Compact(versions), "[12 13]")

	advance(t, openIn(t, dir), allSettings+` templates {tenant: "acme" name: "next"}`)
	storedtest.Equal(t, namesIn(openIn(t, dir)), "[new next old]")
}

func TestTheFirstReleaseReadsTheFileWithoutItsJournal(t *testing.T) {
	cache := openIn(t, t.TempDir())
	writeJournal(t, cache)
	read := &directorypb.Directory{}
	storedtest.Check(t, stored.Read(cache.file.path, read, 1))
	storedtest.Equal(t, []any{read.Version, len(read.OwnTemplates)}, "[12 1]")
}

func TestTheJournalHasABound(t *testing.T) {
	dir := t.TempDir()
	cache := openIn(t, dir)
	writeJournal(t, cache)
	const change = `settings_since: 14 settings_version: 14 templates {tenant: "acme" name: "new" builds {id: %q}}`
	for range 20 {
		advance(t, cache, fmt.Sprintf(change, strings.Repeat("x", minLongJournal/4)))
	}
	info, err := os.Stat(cache.file.path)
	storedtest.Check(t, err)
	storedtest.Equal(t, []any{info.Size() < 2*minLongJournal, openIn(t, dir).Current().Version}, "[true 34]")
}

func TestADeltaForOtherSettingsIsNotApplied(t *testing.T) {
	cache := openIn(t, t.TempDir())
	writeJournal(t, cache)
	advance(t, cache, `settings_since: 12 settings_version: 15 settings {}`)
	storedtest.Equal(t, cache.Current().Version, "14")
}

func TestOnlyANewSettingWakesThoseWhoWaitForOne(t *testing.T) {
	cache := openIn(t, t.TempDir())
	writeJournal(t, cache)
	isClosed := func(c <-chan struct{}) bool {
		select {
		case <-c:
			return true
		default:
			return false
		}
	}
	all, settings := cache.Changed(), cache.SettingsChanged()
	advance(t, cache, `settings_since: 14 settings_version: 14 templates {tenant: "acme" name: "more"}`)
	storedtest.Equal(t, []bool{isClosed(all), isClosed(settings)}, "[true false]")
	advance(t, cache, `settings_since: 14 settings_version: 16 settings {quarantined: true}`)
	storedtest.Equal(t, isClosed(settings), "true")
}
