package batch

import (
	"cmp"
	"os"
	"os/exec"
	"sync"
	"time"

	"skerry.dev/skerry/proto/guestpb"
)

// drainTime is how long output is read after a kill, if some process has outlived that.
const drainTime = 2 * time.Second

// streams are the pipes of one stage, and what has come through them.
type streams struct {
	// ours and theirs are the two ends of stdin, stdout and stderr.
	ours, theirs [3]*os.File
	limit        int
	reading      sync.WaitGroup

	mu                     sync.Mutex
	stdout, stderr, output []byte
	over                   guestpb.Limit
}

func openStreams(limit int) (*streams, error) {
	s := &streams{limit: limit}
	for i := range s.ours {
		read, write, err := os.Pipe()
		if err != nil {
			s.close()
			return nil, err
		}
		s.ours[i], s.theirs[i] = read, write
		// Or the program could not open /dev/stdin and the like.
		if err := read.Chown(nobody, nobody); err != nil {
			s.close()
			return nil, err
		}
	}
	s.ours[0], s.theirs[0] = s.theirs[0], s.ours[0]
	return s, nil
}

func (s *streams) attach(cmd *exec.Cmd) {
	cmd.Stdin = s.theirs[0]
	cmd.Stdout = s.theirs[1]
	cmd.Stderr = s.theirs[2]
}

// start is for once the program has its ends.
func (s *streams) start(stdin []byte) {
	for _, end := range s.theirs {
		end.Close()
	}
	go func() {
		defer s.ours[0].Close()
		_, _ = s.ours[0].Write(stdin) // a program need not read it all
	}()
	s.reading.Go(func() { s.read(s.ours[1], &s.stdout, guestpb.LimitStdout) })
	s.reading.Go(func() { s.read(s.ours[2], &s.stderr, guestpb.LimitStderr) })
}

// read keeps the start of a stream. It stops at the limit, so the program then waits to be killed.
func (s *streams) read(from *os.File, into *[]byte, limit guestpb.Limit) {
	buffer := make([]byte, 64<<10)
	for {
		n, err := from.Read(buffer)
		s.mu.Lock()
		kept := min(n, s.limit-len(*into))
		*into = append(*into, buffer[:kept]...)
		s.output = append(s.output, buffer[:kept]...)
		if kept < n {
			s.over = cmp.Or(s.over, limit)
		}
		s.mu.Unlock()
		if err != nil || kept < n {
			return
		}
	}
}

func (s *streams) exceeded() guestpb.Limit {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.over
}

// finish reads the rest, once the program has been killed.
func (s *streams) finish(result *guestpb.StageResult) {
	for _, end := range s.ours[1:] {
		_ = end.SetReadDeadline(time.Now().Add(drainTime)) // a pipe always takes one
	}
	s.reading.Wait()
	result.Stdout = s.stdout
	result.Stderr = s.stderr
	result.Output = s.output
	result.Exceeded = cmp.Or(result.Exceeded, s.over)
}

func (s *streams) close() {
	for i := range s.ours {
		s.ours[i].Close() // which may be nil, or closed
		s.theirs[i].Close()
	}
}
