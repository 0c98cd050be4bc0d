package interp

import (
	"bytes"
	"fmt"

	"skerry.dev/skerry/node/cellapi"
)

// A backlog keeps the newest output that fits both of these.
const (
	maxBacklogBytes  = 1 << 20
	maxBacklogPieces = 10_000
)

// backlog is the sink of a kernel that runs no cell. It keeps the output for the next one.
type backlog struct {
	pieces    []backlogPiece
	size      int
	dropped   int    // bytes
	announced [2]int // by descriptor, for its next text
}

type backlogPiece struct {
	data      []byte
	isLine    bool
	from      cellapi.Descriptor
	announced int
}

func (b *backlog) Announce(from cellapi.Descriptor, size int) { b.announced[from] = size }

func (b *backlog) Text(from cellapi.Descriptor, data []byte) {
	if len(data) > 0 {
		b.add(backlogPiece{data: bytes.Clone(data), from: from, announced: b.announced[from]})
		b.announced[from] = 0
	}
}

func (b *backlog) Line(json []byte) { b.add(backlogPiece{data: bytes.Clone(json), isLine: true}) }

func (b *backlog) add(piece backlogPiece) {
	b.pieces = append(b.pieces, piece)
	b.size += len(piece.data)
	for b.size > maxBacklogBytes || len(b.pieces) > maxBacklogPieces {
		b.size -= len(b.pieces[0].data)
		b.dropped += len(b.pieces[0].data)
		b.pieces[0].data = nil
		b.pieces = b.pieces[1:]
	}
}

// moveTo empties the backlog into out.
func (b *backlog) moveTo(out sink) {
	if b.dropped > 0 {
		printTo(out, cellapi.Stderr, fmt.Sprintf("[%d bytes of earlier background output were left out]\n", b.dropped))
	}
	for _, piece := range b.pieces {
		if piece.isLine {
			out.Line(piece.data)
			continue
		}
		if piece.announced > 0 {
			out.Announce(piece.from, piece.announced)
		}
		out.Text(piece.from, piece.data)
	}
	*b = backlog{}
}
