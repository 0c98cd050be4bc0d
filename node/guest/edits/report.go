package edits

import "skerry.dev/skerry/proto/guestpb"

// batchBytes of paths and contents make one message.
const batchBytes = 128 << 10

// A report sends the edits of one pass, within the bounds of guestpb. The zero value sends nothing.
type report struct {
	send func(*guestpb.CollectResponse) error
	err  error // of send

	// present has the reported paths that exist. One that changes again during the pass is left to the next.
	present     map[string]bool
	count, more int
	room        int64 // for contents
	batch       []*guestpb.Edit
	batchBytes  int
}

func newReport(send func(*guestpb.CollectResponse) error) *report {
	return &report{send: send, present: map[string]bool{}, room: guestpb.MaxContentBytes}
}

func (r *report) isFull() bool { return r.send == nil || r.err != nil || r.count == guestpb.MaxEdits }

func (r *report) hasRoom(contentBytes int64) bool { return !r.isFull() && contentBytes <= r.room }

func (r *report) has(path string) bool { return r.present[path] }

func (r *report) add(path string, edit *guestpb.Edit) {
	if r.isFull() {
		r.more++
		return
	}
	edit.Path = []byte(path)
	size := len(edit.Before.GetContents()) + len(edit.After.GetContents())
	r.present[path] = edit.After != nil
	r.count++
	r.room -= int64(size)
	r.batch = append(r.batch, edit)
	r.batchBytes += len(path) + size
	if r.batchBytes >= batchBytes {
		r.err = r.send(&guestpb.CollectResponse{Edits: r.batch})
		r.batch = nil
		r.batchBytes = 0
	}
}

func (r *report) close() error {
	if r.err != nil || len(r.batch) == 0 && r.more == 0 {
		return r.err
	}
	return r.send(&guestpb.CollectResponse{Edits: r.batch, More: uint32(r.more)})
}
