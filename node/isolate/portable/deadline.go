package portable

import (
	"io"
	"net/http"
	"time"
)

// A transfer keeps the next one out, and holds room on the disk. So its client may neither stop nor trickle.
const (
	maxStall    = 2 * time.Minute
	maxTransfer = 30 * time.Minute
)

// A transfer gives each read from a client, or each write to it, a deadline.
type transfer struct {
	conn *http.ResponseController
	end  time.Time
}

func newTransfer(w http.ResponseWriter) transfer {
	return transfer{http.NewResponseController(w), time.Now().Add(maxTransfer)}
}

func (t transfer) deadline() time.Time { return time.Now().Add(min(maxStall, time.Until(t.end))) }

type timedBody struct {
	io.ReadCloser
	transfer
	err error // the first, after which it waits no more
}

func (b *timedBody) Read(p []byte) (n int, _ error) {
	if b.err != nil {
		return 0, b.err
	}
	_ = b.conn.SetReadDeadline(b.deadline()) // an isolate's transport has deadlines
	n, b.err = b.ReadCloser.Read(p)
	return n, b.err
}

type timedWriter struct {
	io.Writer
	transfer
}

func (w timedWriter) Write(p []byte) (int, error) {
	_ = w.conn.SetWriteDeadline(w.deadline())
	return w.Writer.Write(p)
}
