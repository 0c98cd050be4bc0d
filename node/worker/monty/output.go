package monty

import (
	"strings"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

const (
	stderrStream = 2
	// maxPrintBytes is as in a Linux sandbox.
	maxPrintBytes = 4 << 20
)

// An output sends a turn's effects in order. Monty joins and cuts prints by time and size, so it makes
// one effect of each line.
type output struct {
	host engine.Host
	// line is the start of one, for stream.
	line   []byte
	stream uint32
}

func (o *output) print(printed *montypb.Print) error {
	for _, part := range printed.Parts {
		for line := range strings.Lines(part.Text) {
			if part.Stream != o.stream || len(o.line)+len(line) > maxPrintBytes {
				if err := o.flush(); err != nil {
					return err
				}
			}
			o.stream, o.line = part.Stream, append(o.line, line...)
			if !strings.HasSuffix(line, "\n") {
				continue
			}
			if err := o.flush(); err != nil {
				return err
			}
		}
	}
	return nil
}

func (o *output) flush() error {
	line := o.line
	o.line = o.line[:0]
	switch {
	case len(line) == 0:
		return nil
	case o.stream == stderrStream:
		return o.host.Emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stderr{Stderr: line}})
	}
	return o.host.Emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Stdout{Stdout: line}})
}

func (o *output) emit(effect *isolatepb.Effect) error {
	if err := o.flush(); err != nil {
		return err
	}
	return o.host.Emit(effect)
}
