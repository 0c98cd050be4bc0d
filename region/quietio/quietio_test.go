package quietio

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"testing"
	"time"
)

func pair(t *testing.T) (client, server net.Conn) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err == nil {
		defer l.Close()
		client, err = new(Dialer).Dial("tcp", l.Addr().String())
	}
	if err == nil {
		server, err = Listener(l).Accept()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { client.Close(); server.Close() })
	return client, server
}

func TestBytesArriveWholeThroughAFullBuffer(t *testing.T) {
	client, server := pair(t)
	sent := make([]byte, 32<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() {
		defer client.Close()
		for rest := sent; len(rest) > 0; {
			size := min(len(rest), rand.N(maxQuietWrite+100))
			if n, err := client.Write(rest[:size]); n != size || err != nil {
				t.Errorf("wrote %d of %d: %v", n, size, err)
				return
			}
			rest = rest[size:]
		}
	}()
	time.Sleep(100 * time.Millisecond)
	if received, err := io.ReadAll(server); err != nil || !bytes.Equal(received, sent) {
		t.Errorf("received %d bytes, %v", len(received), err)
	}
}

func TestErrorsAreThoseOfPackageNet(t *testing.T) {
	client, _ := pair(t)
	_ = client.SetReadDeadline(time.Now().Add(time.Millisecond))
	_, err := client.Read(make([]byte, 1))
	if op, ok := errors.AsType[*net.OpError](err); !ok || op.Op != "read" || !op.Timeout() || !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Errorf("a deadline gave %v", err)
	}
	client.Close()
	if _, err := client.Write([]byte("x")); !errors.Is(err, net.ErrClosed) {
		t.Errorf("a closed connection gave %v", err)
	}
}
