package history

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/e2b/processpb"
	"skerry.dev/skerry/proto/guestpb"
)

// A liar is a guest that claims more than it can have.
type liar struct{ asked atomic.Int64 }

func (*liar) PIDs() []int                { return nil }
func (*liar) UsedMB() int64              { return 1 }
func (*liar) MayBeFrozen() bool          { return false }
func (l *liar) Guest() http.RoundTripper { return l }

func (l *liar) RoundTrip(*http.Request) (*http.Response, error) {
	l.asked.Add(1)
	body := io.NopCloser(strings.NewReader(`{"memory": -5, "disk": 999}`))
	return &http.Response{StatusCode: http.StatusOK, Body: body}, nil
}

func TestAnIdleSandboxIsLeftAloneAndItsHistoryIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		var h History
		var guest liar
		var calls atomic.Uint64
		h.Measure(ctx, Subject{Machine: &guest, Size: Size{1, 100, 100}, OwnMemory: true, Calls: calls.Load})
		first := h.Metrics()[0]
		if first.MemUsed != 0 || first.DiskUsed != 100 {
			t.Errorf("the guest's figures were taken as they came: %+v", first)
		}

		time.Sleep(24*time.Hour + time.Second)
		all := h.Metrics()
		inOrder := slices.IsSortedFunc(all, func(a, b api.Metric) int { return a.Timestamp.Compare(b.Timestamp) })
		if len(all) > maxSamples || all[0] != first || !inOrder || time.Since(all[len(all)-1].Timestamp) > sampleInterval {
			t.Errorf("%d samples, from %v to %v", len(all), all[0], all[len(all)-1])
		} else if guest.asked.Load() != 1 {
			t.Errorf("an idle guest was asked %d times", guest.asked.Load())
		}

		calls.Add(1)
		time.Sleep(time.Minute)
		if guest.asked.Load() != 3 {
			t.Errorf("after a call, the guest had been asked %d times", guest.asked.Load())
		}
	})
}

func TestEachEntryHasItsOwnMillisecond(t *testing.T) {
	var h History
	for i := range 2 * maxEntries {
		h.Log(api.LevelInfo, fmt.Sprint(i))
	}
	entries := slices.CompactFunc(h.Entries(), func(a, b api.LogEntry) bool { return a.Timestamp.Equal(b.Timestamp) })
	if len(entries) != maxEntries || entries[0].Message != fmt.Sprint(maxEntries) {
		t.Errorf("%d entries, from %s on", len(entries), entries[0].Message)
	}
}

func TestWatch(t *testing.T) {
	frame := func(flags byte, text string) string {
		return string(binary.BigEndian.AppendUint32([]byte{flags}, uint32(len(text)))) + text
	}
	start, over := frame(0, `{"event": {"start": {"pid": 7}}}`), frame(2, "{}")
	output := frame(0, `{"event": {"data": {"stdout": "`+strings.Repeat("QUJD", 1000)+`"}}}`)
	end := func(fields string) string { return frame(0, `{"event": {"end": {`+fields+`}}}`) }
	const started, left = "process 7 (make) started; ", "process 7 (make) has no client now"
	for stream, want := range map[string]string{
		start + output + end(`"exitCode": 2`) + over:                  started + "process 7 (make) ended with exit code 2",
		start + end(`"exitCode": -1, "status": "signal: killed"`):     started + "process 7 (make) ended with signal: killed",
		start + end(`"exitCode": -1, "status": "signal: \u001b[31m"`): started + "process 7 (make) ended with exit code -1",
		start + output + over:                     started + left,
		start + output[:100]:                      started + left,
		frame(0, "") + "\xff\xff\xff\xff\xff\xff": "",
	} {
		for _, reader := range []io.Reader{strings.NewReader(stream), iotest.OneByteReader(strings.NewReader(stream))} {
			var h History
			header := http.Header{"Content-Type": {"application/connect+json"}, guestpb.ProgramHeader: {"make"}}
			resp := &http.Response{StatusCode: http.StatusOK, Header: header, Body: io.NopCloser(reader)}
			body := h.Watch(processpb.ProcessStartProcedure, resp)
			if passed, err := io.ReadAll(body); err != nil || body.Close() != nil || !bytes.Equal(passed, []byte(stream)) {
				t.Fatalf("the stream was changed: %v", err)
			}
			var messages []string
			for _, entry := range h.Entries() {
				message, _, _ := strings.Cut(entry.Message, ": it left")
				messages = append(messages, message)
			}
			if got := strings.Join(messages, "; "); got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
	}
}
