package portable

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/api"
)

// A stalledClient neither sends nor reads. With no deadline, that is a deadlock.
type stalledClient struct {
	*httptest.ResponseRecorder
	readDeadline, writeDeadline time.Time
}

func (c *stalledClient) SetReadDeadline(at time.Time) error {
	c.readDeadline = at
	return nil
}

func (c *stalledClient) SetWriteDeadline(at time.Time) error {
	c.writeDeadline = at
	return nil
}

func (c *stalledClient) Read([]byte) (int, error) { return 0, stallUntil(c.readDeadline) }

func (c *stalledClient) Write(p []byte) (int, error) {
	if c.Code != http.StatusOK { // a refusal is small
		return len(p), nil
	}
	return 0, stallUntil(c.writeDeadline)
}

func stallUntil(deadline time.Time) error {
	if deadline.IsZero() {
		select {}
	}
	time.Sleep(time.Until(deadline))
	return os.ErrDeadlineExceeded
}

func TestAStalledTransferEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		stall := func(method string) {
			client := &stalledClient{ResponseRecorder: httptest.NewRecorder()}
			began := time.Now()
			defer func() {
				equal(t, recover() != nil, method == http.MethodGet)
				equal(t, time.Since(began), maxStall)
			}()
			f.mux.ServeHTTP(client, httptest.NewRequest(method, api.IsolateSnapshotPath, io.NopCloser(client)))
		}
		stall(http.MethodPut)
		f.put(pack(sample...))
		stall(http.MethodGet)
		f.records()

		late := newTransfer(httptest.NewRecorder())
		time.Sleep(maxTransfer - time.Second)
		equal(t, time.Until(late.deadline()), time.Second)
	})
}
