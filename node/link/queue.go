package link

import (
	"slices"
	"sync"
)

const blockSize = 8 << 10

type block [blockSize]byte

var blocks = sync.Pool{New: func() any { return new(block) }}

// A queue holds the bytes of a stream from offset start up to offset end. It
// borrows memory block by block, so an empty queue has none.
type queue struct {
	start, end uint64
	blocks     []*block
	skip       int // where start lies in blocks[0]
}

func (q *queue) len() int { return int(q.end - q.start) }

func (q *queue) push(p []byte) {
	for len(p) > 0 {
		at := q.skip + q.len()
		if at == len(q.blocks)*blockSize {
			q.blocks = append(q.blocks, blocks.Get().(*block))
		}
		n := copy(q.blocks[at/blockSize][at%blockSize:], p)
		q.end += uint64(n)
		p = p[n:]
	}
}

// peek copies to p the bytes from offset on, which must lie in [start, end].
func (q *queue) peek(p []byte, offset uint64) int {
	p = p[:min(len(p), int(q.end-offset))]
	for n := 0; n < len(p); {
		at := q.skip + int(offset-q.start) + n
		n += copy(p[n:], q.blocks[at/blockSize][at%blockSize:])
	}
	return len(p)
}

// release forgets the bytes before offset, which must lie in [start, end].
func (q *queue) release(offset uint64) {
	q.skip += int(offset - q.start)
	q.start = offset
	spent := q.skip / blockSize
	q.skip %= blockSize
	if q.len() == 0 {
		spent = len(q.blocks)
		q.skip = 0
	}
	for _, b := range q.blocks[:spent] {
		blocks.Put(b)
	}
	q.blocks = slices.Delete(q.blocks, 0, spent)
}
