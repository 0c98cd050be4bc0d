package volume

import (
	"math"
	"time"
)

const (
	// copyBlock is how much of a file goes into one chunk. Changing it needs a new format.
	copyBlock = 128 << 10
	// never is the index of no block.
	never = math.MaxInt64
	// recordsPerBlock records count as one block, in what a copy costs.
	recordsPerBlock = 32
)

// pending is what has changed in a volume, and has not been taken for a copy yet.
type pending struct {
	records map[string]struct{} // by their keys in a copy
	files   map[uint64]*fileChanges
	blocks  int   // in all the files
	scan    *scan // nil unless one is needed
	// fresh is what has been added since the last batch was taken, in records.
	fresh int
}

type fileChanges struct {
	blocks map[int64]struct{}
	// The copy's blocks from droppedFrom on are out of date, and the file's from unreadFrom on
	// have all to be read.
	droppedFrom, unreadFrom int64
}

// A scan goes through all the records, when it is not known which have changed.
type scan struct {
	next []byte // a key in a copy
	// The data of a file that has not changed since then is in the copy. It may be zero.
	since time.Time
}

func newPending() *pending {
	return &pending{records: map[string]struct{}{}, files: map[uint64]*fileChanges{}}
}

func (p *pending) size() int { return len(p.records) + len(p.files) + p.blocks }

func (p *pending) isEmpty() bool { return p.size() == 0 && p.scan == nil }

// rescan replaces all that is known by a scan.
func (p *pending) rescan(since time.Time) {
	*p = *newPending()
	p.scan = &scan{next: []byte{entriesTable}, since: since}
}

func (p *pending) touch(recordKey []byte) {
	if _, known := p.records[string(recordKey)]; !known {
		p.records[string(recordKey)] = struct{}{}
		p.fresh++
	}
}

func (p *pending) file(number uint64) *fileChanges {
	if p.files[number] == nil {
		p.files[number] = &fileChanges{blocks: map[int64]struct{}{}, droppedFrom: never, unreadFrom: never}
	}
	return p.files[number]
}

func (p *pending) addBlock(number uint64, index int64) {
	blocks := p.file(number).blocks
	if _, known := blocks[index]; !known {
		blocks[index] = struct{}{}
		p.blocks++
		p.fresh += recordsPerBlock
	}
}

func (p *pending) write(number uint64, offset int64, length int) {
	for index := offset / copyBlock; index*copyBlock < offset+int64(length); index++ {
		p.addBlock(number, index)
	}
}

func (p *pending) truncate(number uint64, size int64) {
	file := p.file(number)
	file.droppedFrom = min(file.droppedFrom, size/copyBlock)
	if size%copyBlock != 0 {
		p.addBlock(number, size/copyBlock)
	}
}

// putBack adds what was taken for a batch that did not reach the store.
func (p *pending) putBack(taken *pending) {
	for recordKey := range taken.records {
		p.touch([]byte(recordKey))
	}
	for number, changes := range taken.files {
		file := p.file(number)
		file.droppedFrom = min(file.droppedFrom, changes.droppedFrom)
		for index := range changes.blocks {
			p.addBlock(number, index)
		}
	}
	if taken.scan != nil {
		p.scan = taken.scan
	}
}
