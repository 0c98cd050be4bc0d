package store

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/proto/stored/storedtest"
	"skerry.dev/skerry/proto/storepb"
)

func laterObject(object []byte) []byte {
	object[0] = storedtest.Later
	object = object[:len(object)-checksumBytes]
	return binary.BigEndian.AppendUint32(object, crc32.Checksum(object, castagnoli))
}

// Each fixture has a snapshot, and a sealed batch in the trash with the chunks of another.
func TestFixtures(t *testing.T) {
	memory := slices.Concat(bytes.Repeat([]byte("first page "), 1000), make([]byte, 2*mb), []byte("the end"))
	for format, key := range map[string][]byte{"store": nil, "store-encrypted": testKey} {
		storedtest.Each(t, format, Format, func(t *testing.T, dir string) {
			b := found(t, dir, key)
			b.put("acme/kept", memory)
			b.put("acme/discarded", []byte("garbage"))
			b.discard("acme/discarded")
			_, _ = b.another(func(op, _ string) error {
				if op == "delete" {
					return ErrCorrupt // the collector ends before it has emptied the trash
				}
				return nil
			}).Collect(t.Context())
		}, func(t *testing.T, dir string) {
			raw, err := bucket.Open(t.Context(), dir)
			storedtest.Check(t, err)
			s, err := New(raw, key)
			storedtest.Check(t, err)
			b := bench{t, s, raw}
			b.check(b.Join(t.Context(), "region"))
			b.check(b.verify("acme/kept", memory))
			manifest, err := b.Manifest(t.Context(), ref("acme/kept"))
			b.check(err)
			storedtest.Holds(t, manifest.Snapshot, `env {key: "TOKEN" value: "hunter2"}`)
			isSeal := func(name string) bool { return strings.HasSuffix(name, sealName) }
			storedtest.Equal(t, slices.ContainsFunc(b.names(trashPrefix), isSeal), true)
			b.collect()
			storedtest.Equal(t, b.names(trashPrefix), "[]")

			for _, name := range b.names(snapshotsPrefix, chunksPrefix) {
				undo := storedtest.Edit(t, filepath.Join(dir, name), laterObject)
				storedtest.Refused(t, dir, name, func() error { return b.verify("acme/kept", memory) })
				undo()
			}
			// The chunks of a snapshot that cannot be read are not garbage.
			storedtest.Edit(t, filepath.Join(dir, snapshotsPrefix, "acme/kept"), laterObject)
			storedtest.Refused(t, dir, "acme/kept", func() error { _, err := b.Collect(t.Context()); return err })
			storedtest.Edit(t, filepath.Join(dir, identityName), storedtest.LaterMessage)
			storedtest.Refused(t, dir, identityName, func() error { return b.Join(t.Context(), "region") })
		})
	}
}

// Each fixture has two snapshots that share a sparse layer and a template's, of which the
// first has been discarded.
func TestFixturesWithPacks(t *testing.T) {
	const own, shared = "own.layer", "template.layer"
	page := bytes.Repeat([]byte("one page"), pageBytes/8)
	for format, key := range map[string][]byte{"store-packs": nil, "store-packs-encrypted": testKey} {
		storedtest.Each(t, format, packFormat, func(t *testing.T, dir string) {
			c := found(t, dir, key).newChain()
			c.layers = []string{filepath.Join(c.dir, own), filepath.Join(c.dir, shared)}
			f, err := os.Create(c.layers[0])
			c.check(err)
			_, err = f.WriteAt(slices.Concat(page, zeroPage[:]), mb)
			c.check(errors.Join(err, f.Truncate(2*mb), f.Close(), os.WriteFile(c.layers[1], page, 0o600)))
			c.local.Record(c.layers[1], SharedLayer(shared))
			c.save("acme/discarded")
			c.save("acme/kept")
			c.discard("acme/discarded")
		}, func(t *testing.T, dir string) {
			b := unfounded(t, dir, key)
			b.check(b.Join(t.Context(), "region"))
			b.collect()
			fetched, err := b.fetch("acme/kept")
			b.check(err)
			for name, want := range map[string][]byte{
				own:     slices.Concat(make([]byte, mb), page, make([]byte, mb-pageBytes)),
				shared:  page,
				"state": []byte("the state of acme/kept"),
			} {
				got, err := os.ReadFile(filepath.Join(fetched, name))
				b.check(err)
				storedtest.Equal(t, bytes.Equal(got, want), true)
			}
			storedtest.Equal(t, runsOf(b, filepath.Join(fetched, own)), map[int64]int64{mb: 2 * pageBytes})

			// This is how a release that knows nothing of packs reads a manifest.
			storedtest.Refused(t, dir, "format 2", func() error {
				return b.objects.readMessage(t.Context(), snapshotsPrefix+"acme/kept", &storepb.Manifest{}, Format)
			})
			claim := b.names(claimsPrefix)[0]
			storedtest.Edit(t, filepath.Join(dir, claim), laterObject)
			storedtest.Refused(t, dir, claim, func() error { _, err := b.restarted().Collect(t.Context()); return err })
		})
	}
}
