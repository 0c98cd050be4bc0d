package bulk_test

import (
	"bytes"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"time"

	"skerry.dev/skerry/region/membership/identity"
	"skerry.dev/skerry/region/membership/identity/identitytest"
	"skerry.dev/skerry/region/transport/bulk"
)

type counted struct {
	net.Conn
	writes atomic.Int64
}

func (c *counted) Write(p []byte) (int, error) {
	c.writes.Add(1)
	return c.Conn.Write(p)
}

// dialEcho connects to a server that sends back all that it gets.
func dialEcho(t *testing.T) (*bulk.Conn, *counted) {
	config := identitytest.NewIssuer(t)(identity.Gateway, "", "g").TLS(identity.ID{Role: identity.Gateway})
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { port.Close() })
	go func() {
		if conn, err := bulk.Listener(port, config).Accept(); err == nil {
			_, _ = io.Copy(conn, conn)
			conn.Close()
		}
	}()
	raw, err := net.Dial("tcp", port.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { raw.Close() })
	_ = raw.SetDeadline(time.Now().Add(time.Minute))
	wire := &counted{Conn: raw}
	return bulk.Client(wire, config), wire
}

// Each is answered before the next is sent, so a byte that is held back stops the test.
func TestWritesOfAnySizeArriveWholeWithNothingAfterThem(t *testing.T) {
	conn, wire := dialEcho(t)
	for _, size := range []int{100_000, 1, 16 << 10, 16<<10 + 1, 5, bulk.Size - 300, bulk.Size, bulk.Size + 1, 3<<20 + 7, 2} {
		sent, got, before := make([]byte, size), make([]byte, size), wire.writes.Load()
		rand.Read(sent)
		written := make(chan error, 1)
		go func() {
			_, err := conn.Write(sent)
			written <- err
		}()
		if _, err := io.ReadFull(conn, got); errors.Join(err, <-written) != nil || !bytes.Equal(got, sent) {
			t.Fatalf("%d bytes did not come back: %v", size, err)
		}
		if writes := wire.writes.Load() - before; writes > int64(4+size/(bulk.Size*3/4)) {
			t.Errorf("%d bytes took %d writes", size, writes)
		}
	}
}

func TestTheEndComesAfterAllData(t *testing.T) {
	conn, _ := dialEcho(t)
	sent := make([]byte, 2<<20)
	rand.Read(sent)
	go func() {
		_, _ = conn.Write(sent)
		_ = conn.CloseWrite()
	}()
	var got bytes.Buffer
	if _, err := bulk.Copy(&got, conn); err != nil || !bytes.Equal(got.Bytes(), sent) {
		t.Errorf("got %d bytes, and %v", got.Len(), err)
	}
}

func TestCopyReportsABodyThatBreaksOff(t *testing.T) {
	broken := iotest.DataErrReader(io.MultiReader(bytes.NewReader(make([]byte, 5000)), iotest.ErrReader(io.ErrUnexpectedEOF)))
	if n, err := bulk.Copy(io.Discard, broken); n != 5000 || !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %d, %v", n, err)
	}
}
