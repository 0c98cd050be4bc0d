package workers

import (
	"context"
	"errors"
	"fmt"
	"time"

	"skerry.dev/skerry/proto/isolatepb"
)

// A turn is one attempt, in one worker.
type turn struct {
	host  Host
	work  *isolatepb.Turn
	grace time.Duration

	worker *worker
	start  *isolatepb.Start
	conn   *isolatepb.Conn
	watch  *watchdog

	// hadEffect says that the host has been given something that a second attempt would repeat.
	hadEffect bool
	sentPages bool
	nextPage  int64         // the lowest number that the worker may still send
	delay     time.Duration // as in NodeMessage
	// refusal is the host's first error. The turn is then interrupted, and all that it sends is dropped.
	refusal error
}

// An invalid error is a message that no honest worker sends.
type invalid string

func (i invalid) Error() string { return string(i) }

func (t *turn) run(ctx context.Context) (*isolatepb.TurnEnd, error) {
	t.start.Forget = t.worker.takeForgotten()
	first := &isolatepb.NodeMessage{Kind: &isolatepb.NodeMessage_Start{Start: t.start}}
	t.watch = startWatchdog(ctx, t.worker, t.start, t.grace)
	last, err := t.converse(first)
	wasStuck := t.watch.stop()

	if _, isInvalid := errors.AsType[invalid](err); isInvalid {
		t.worker.end(causeInvalid, err)
	} else if err != nil {
		t.worker.end(causeLost, err)
	} else {
		t.worker.putBack(t.conn)
	}
	switch {
	case t.refusal != nil:
		return nil, t.refusal
	case err != nil && wasStuck:
		return nil, ErrStuck
	case err != nil:
		return nil, ErrLost
	case last.GetFailure() != nil:
		return nil, Failure{last.GetFailure()}
	}
	return last.GetEnd(), nil
}

// converse returns the turn's last message. After an error the worker is of no more use.
func (t *turn) converse(first *isolatepb.NodeMessage) (_ *isolatepb.WorkerMessage, err error) {
	if t.conn, err = t.worker.connect(); err != nil {
		return nil, err
	}
	switch err = t.conn.Queue(first); {
	case errors.Is(err, isolatepb.ErrUnsent): // which is no fault of the worker's
		t.refusal = err
		return &isolatepb.WorkerMessage{}, nil
	case err != nil:
	case t.start.HasPages:
		err = t.sendPages()
	default:
		err = t.conn.Flush()
	}
	in := inbox{worker: t.worker, conn: t.conn}
	defer in.release()
	for err == nil {
		if t.worker.hasEnded() { // what it has sent may take the host a long time yet
			return nil, t.worker.ending()
		}
		var message *isolatepb.WorkerMessage
		if message, err = in.next(t.watch.pause); err != nil {
			return nil, err
		}
		switch kind := message.Kind.(type) {
		case *isolatepb.WorkerMessage_Effect:
			t.give(func() error { return t.host.Effect(kind.Effect) })
		case *isolatepb.WorkerMessage_File:
			err = t.answerFile(kind.File)
		case *isolatepb.WorkerMessage_NeedPages:
			err = t.sendPages()
		case *isolatepb.WorkerMessage_Pages:
			err = t.takePages(kind.Pages)
		case *isolatepb.WorkerMessage_End:
			return message, t.checkEnd(kind.End)
		case *isolatepb.WorkerMessage_Failure:
			kind.Failure.RanNanos = t.plausible(kind.Failure.RanNanos)
			return message, nil
		default:
			err = invalid("a message that no turn has")
		}
	}
	return nil, err
}

// give hands the host something, unless it has refused.
func (t *turn) give(call func() error) {
	if t.refusal != nil {
		return
	}
	t.hadEffect = true
	t.excuse(func() { t.refusal = call() })
	if t.refusal != nil {
		t.watch.interrupt()
	}
}

// excuse keeps a wait for the host off the turn's clocks: the node's, and the worker's.
func (t *turn) excuse(wait func()) {
	began := time.Now()
	t.watch.pause(wait)
	t.delay += time.Since(began)
}

func (t *turn) sendPages() error {
	if t.sentPages {
		return invalid("a second request for the saved state")
	}
	t.sentPages = true
	var sendErr error
	readErr := t.host.ReadPages(func(pages *isolatepb.Pages) error {
		t.watch.allowFor(len(pages.Data))
		sendErr = t.conn.Queue(&isolatepb.NodeMessage{Kind: &isolatepb.NodeMessage_Pages{Pages: pages}})
		return sendErr
	})
	if sendErr != nil {
		return sendErr
	}
	if readErr != nil {
		t.refusal = readErr
	}
	end := &isolatepb.EndOfPages{Incomplete: readErr != nil}
	return t.conn.Send(&isolatepb.NodeMessage{Kind: &isolatepb.NodeMessage_EndOfPages{EndOfPages: end}})
}

func (t *turn) answerFile(request *isolatepb.FileRequest) error {
	var answer *isolatepb.FileResponse
	switch {
	case t.refusal != nil:
		answer = fileError("EIO", "the cell has been stopped")
	case len(request.Data) > isolatepb.MaxFileBytes:
		answer = fileError("EFBIG", fmt.Sprintf("one write takes at most %d MiB", isolatepb.MaxFileBytes>>20))
	default:
		answer = t.askHost(request)
	}
	err := t.sendFile(answer)
	if errors.Is(err, isolatepb.ErrUnsent) {
		err = t.sendFile(fileError("EIO", err.Error()))
	}
	t.delay = 0
	return err
}

func (t *turn) askHost(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	toChange := !onlyReads(request.Op)
	var err error
	t.excuse(func() { err = t.host.AwaitFiles(toChange) })
	if err != nil {
		return fileError("EIO", err.Error())
	}
	t.hadEffect = t.hadEffect || toChange
	return t.host.File(request)
}

func (t *turn) sendFile(answer *isolatepb.FileResponse) error {
	return t.conn.Send(&isolatepb.NodeMessage{Kind: &isolatepb.NodeMessage_File{File: answer}, DelayNanos: int64(t.delay)})
}

func onlyReads(op isolatepb.FileRequest_Op) bool {
	return op == isolatepb.FileRequest_OP_READ || op == isolatepb.FileRequest_OP_STAT ||
		op == isolatepb.FileRequest_OP_LIST
}

func fileError(name, message string) *isolatepb.FileResponse {
	return &isolatepb.FileResponse{Error: &isolatepb.Exception{Name: name, Message: message}}
}

func (t *turn) maxStateBytes() int64 {
	return isolatepb.MaxStateBytes(t.work.GetLimits().GetMemoryBytes())
}

func (t *turn) takePages(pages *isolatepb.Pages) error {
	count := len(pages.Numbers)
	if count == 0 || count > isolatepb.MaxPages || len(pages.Data) != count*isolatepb.PageBytes {
		return invalid("pages whose data does not match their numbers")
	}
	for _, number := range pages.Numbers {
		if int64(number) < t.nextPage || int64(number)*isolatepb.PageBytes >= t.maxStateBytes() {
			return invalid("a page that is out of order, or beyond the context's limit")
		}
		t.nextPage = int64(number) + 1
	}
	t.watch.allowFor(len(pages.Data))
	t.give(func() error { return t.host.WritePages(pages) })
	return nil
}

func (t *turn) checkEnd(end *isolatepb.TurnEnd) error {
	const maxVersionBytes = 256
	lastPageStart := (t.nextPage - 1) * isolatepb.PageBytes
	switch {
	case end.StateBytes < 0 || end.StateBytes > t.maxStateBytes() || end.StateBytes <= lastPageStart:
		return invalid("a state that is too large, or that ends before its pages")
	case len(end.EngineVersion) > maxVersionBytes:
		return invalid("an engine's version that is too long")
	}
	end.RanNanos = t.plausible(end.RanNanos)
	if end.GetWaiting().GetTimerNanos() < 0 {
		*end.Waiting.TimerNanos = 0
	}
	return nil
}

// plausible bounds what a worker says of a turn's time by what the node has seen.
func (t *turn) plausible(nanos int64) int64 { return min(max(0, nanos), int64(t.watch.elapsed())) }
