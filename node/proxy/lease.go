package proxy

import (
	"context"
	"io"
	"net/http"

	"skerry.dev/skerry/region/membership/lease"
)

// whileLeased returns a context that ends when the lease does. A nil lease never ends.
func whileLeased(ctx context.Context, l *lease.Lease) (context.Context, context.CancelFunc) {
	if l == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		if l.AwaitLapse(ctx) == nil {
			cancel(lease.ErrLapsed)
		}
	}()
	return ctx, func() { cancel(nil) }
}

// fenceAnswer breaks a response off when ctx, which is from whileLeased, ends.
func fenceAnswer(ctx context.Context, l *lease.Lease, resp *http.Response) error {
	if l == nil {
		return nil
	}
	body := resp.Body
	context.AfterFunc(ctx, func() { body.Close() }) // a tunnel does not follow its request's context
	resp.Body = leasedBody{body, l}
	if tunnel, ok := body.(io.Writer); ok {
		resp.Body = struct {
			io.ReadCloser
			io.Writer
		}{resp.Body, tunnel}
	}
	if !l.Valid() {
		return lease.ErrLapsed
	}
	return nil
}

// A leasedBody passes on nothing that it has read after its lease's end.
type leasedBody struct {
	io.ReadCloser
	lease *lease.Lease
}

func (b leasedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if !b.lease.Valid() {
		return 0, lease.ErrLapsed
	}
	return n, err
}
