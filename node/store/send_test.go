package store

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"

	"skerry.dev/skerry/proto/storepb"
)

// send copies a snapshot to another store, and returns the bytes that travelled. change may damage them.
func (b bench) send(name string, to bench, change func([]byte) []byte) (travelled int, _ error) {
	m, err := b.ManifestToSend(b.Context(), ref(name))
	b.check(err)
	ask := func(wanted *storepb.Wanted) (io.ReadCloser, error) {
		var stream bytes.Buffer
		err := b.Send(b.Context(), m, wanted, &stream)
		travelled = stream.Len()
		return io.NopCloser(bytes.NewReader(change(stream.Bytes()))), err
	}
	_, err = to.Receive(b.Context(), ref(name), b.Parcel(m), PutOptions{}, ask)
	return travelled, err
}

func testSending(b bench) {
	other, first := found(b.TB, b.TempDir(), nil), noise(1, 4*mb)
	second := slices.Concat(noise(2, pageBytes), first)
	b.put("a/first", first)
	b.put("a/second", second)

	_, err := b.send("a/first", found(b.TB, b.TempDir(), testKey), slices.Clone)
	b.fails(err, "same --store-key-file")
	_, err = b.send("a/first", other, func(data []byte) []byte { return data[:len(data)/2] })
	b.fails(err, "reading from the other region")
	_, err = b.send("a/first", other, func(data []byte) []byte { data[100]++; return data })
	b.fails(err, "corrupt")
	if !errors.Is(other.verify("a/first", first), os.ErrNotExist) {
		b.Fatal("a snapshot that did not arrive whole is there")
	}

	_, err = b.send("a/first", other, slices.Clone)
	b.check(errors.Join(err, other.verify("a/first", first)))
	travelled, err := b.send("a/second", other, slices.Clone)
	b.check(errors.Join(err, other.verify("a/second", second)))
	if travelled > mb {
		b.Errorf("%d bytes travelled for one new page", travelled)
	}

	// With the first unpacked, the second needs only its new chunks.
	base, dir := Base{Dir: b.TempDir()}, b.TempDir()
	base.Manifest, err = other.Manifest(b.Context(), ref("a/first"))
	b.check(errors.Join(err, other.Fetch(b.Context(), base.Manifest, base.Dir, Base{})))
	for _, chunk := range base.Manifest.chunks() {
		b.check(other.raw.Delete(b.Context(), chunkName("a", chunk)))
	}
	m, err := other.Manifest(b.Context(), ref("a/second"))
	b.check(errors.Join(err, other.Fetch(b.Context(), m, dir, base)))
	if got, _ := os.ReadFile(filepath.Join(dir, "memory")); !bytes.Equal(got, second) {
		b.Error("it came back different")
	}
	b.fails(b.Send(b.Context(), m, &storepb.Wanted{Chunks: []uint32{1 << 30}}, io.Discard), "no such chunk")
}
