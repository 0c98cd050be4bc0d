package bulk_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"slices"
	"testing"
	"testing/iotest"

	"skerry.dev/skerry/region/transport/bulk"
)

func TestABufferGrowsOnlyOnceAReadHasFilledIt(t *testing.T) {
	stream := io.MultiReader(bytes.NewReader(make([]byte, 100)), bytes.NewReader(make([]byte, 1<<20)))
	var buffer bulk.Buffer
	defer buffer.Release()
	var sizes []int
	for range 4 {
		data, err := buffer.ReadOnce(stream)
		if err != nil {
			t.Fatal(err)
		}
		sizes = append(sizes, len(data))
	}
	if want := []int{100, 32 << 10, bulk.Size, bulk.Size}; !slices.Equal(sizes, want) {
		t.Errorf("the reads gave %v bytes, want %v", sizes, want)
	}
}

func TestCopyKeepsEveryByte(t *testing.T) {
	sent := make([]byte, 2<<20+7)
	rand.Read(sent)
	var got bytes.Buffer
	if _, err := bulk.Copy(&got, bytes.NewReader(sent)); err != nil || !bytes.Equal(got.Bytes(), sent) {
		t.Errorf("got %d bytes, and %v", got.Len(), err)
	}
}

func TestCopyReportsABodyThatBreaksOff(t *testing.T) {
	broken := io.MultiReader(bytes.NewReader(make([]byte, 5000)), iotest.ErrReader(io.ErrUnexpectedEOF))
	n, err := bulk.Copy(io.Discard, iotest.DataErrReader(broken))
	if n != 5000 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %d, %v", n, err)
	}
}
