package store

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"skerry.dev/skerry/node/store/bucket"
	"skerry.dev/skerry/region/stored/storedtest"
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
			storedtest.Equal(t, slices.ContainsFunc(b.objects(trashPrefix), func(name string) bool { return strings.HasSuffix(name, sealName) }), true)
			b.collect()
			storedtest.Equal(t, b.objects(trashPrefix), "[]")

			for _, name := range b.objects(snapshotsPrefix, chunksPrefix) {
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
