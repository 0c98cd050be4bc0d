package tcpstream

import "io"

// A Peer is what a stream is joined to, such as a *net.TCPConn.
type Peer interface {
	io.ReadWriteCloser
	CloseWrite() error
}

// A CopyFunc is like io.Copy.
type CopyFunc func(io.Writer, io.Reader) (int64, error)

// Join copies between a client's end of a stream and peer, until both directions have ended or
// either side breaks. It closes both, and resets a TCP peer that has not been sent everything.
func (c *Conn) Join(peer Peer) error {
	j := c.start(peer, io.Copy)
	err := j.wait()
	if err == nil {
		<-j.gone // the daemon has everything then. To close sooner could lose what is on its way
	}
	j.close()
	return err
}

// Serve is Join for the daemon's end, which is the first to close.
func (c *Conn) Serve(server Peer, copyAll CopyFunc) {
	j := c.start(server, copyAll)
	_ = j.wait() // the client sees a failure as a cut
	j.close()
}

// A join is a stream and its peer, with a goroutine for each direction.
type join struct {
	stream  *Conn
	peer    Peer
	copyAll CopyFunc

	results   chan result   // one from each direction
	delivered chan struct{} // closed once the peer has been given all of the stream, and its end
	gone      chan struct{} // closed once the connection beneath has ended after that
}

type result struct{ readErr, writeErr error }

func (c *Conn) start(peer Peer, copyAll CopyFunc) *join {
	j := &join{
		stream: c, peer: peer, copyAll: copyAll,
		results: make(chan result, 2), delivered: make(chan struct{}), gone: make(chan struct{}),
	}
	go func() { j.report(j.pass(c, peer), peer) }()
	go func() {
		r := j.pass(peer, c)
		if r == (result{}) {
			close(j.delivered)
		}
		j.report(r, c)
		if c.ended.Load() {
			_, _ = io.Copy(io.Discard, c.Conn)
			close(j.gone)
		}
	}()
	return j
}

// pass copies one direction to its end.
func (j *join) pass(to Peer, from io.Reader) result {
	sink := &errorWriter{Writer: to}
	_, err := j.copyAll(sink, struct{ io.Reader }{from}) // a WriteTo would hide whose error it is
	switch {
	case sink.err != nil:
		return result{writeErr: sink.err}
	case err != nil:
		return result{readErr: err}
	}
	return result{writeErr: to.CloseWrite()}
}

// report goes on reading a sender that cannot be heard, which may not read its answer before it
// has sent everything.
func (j *join) report(r result, from io.Reader) {
	j.results <- r
	if r.writeErr != nil {
		_, _ = io.Copy(io.Discard, from)
	}
}

// wait outlasts a failed write, since a side that has stopped reading may have an answer on its way.
func (j *join) wait() (err error) {
	for range 2 {
		select {
		case r := <-j.results:
			if r.readErr != nil {
				return r.readErr
			}
			if err == nil {
				err = r.writeErr
			}
		case <-j.gone:
			return err
		}
	}
	return err
}

func (j *join) close() {
	select {
	case <-j.delivered:
	default:
		if tcp, ok := j.peer.(interface{ SetLinger(int) error }); ok {
			_ = tcp.SetLinger(0)
		}
	}
	j.peer.Close()
	j.stream.Conn.Close() // with no frame to end a direction that has not ended by itself
}

type errorWriter struct {
	io.Writer
	err error
}

func (w *errorWriter) Write(p []byte) (n int, _ error) {
	n, w.err = w.Writer.Write(p)
	return n, w.err
}
