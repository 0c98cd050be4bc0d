package store

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"skerry.dev/skerry/proto/storepb"
)

// send writes each wanted chunk after its length.
func (c *chunkStore) send(ctx context.Context, m Manifest, wanted *storepb.Wanted, w io.Writer) error {
	chunks := m.chunks()
	if slices.ContainsFunc(wanted.Chunks, func(i uint32) bool { return int(i) >= len(chunks) }) {
		return errors.New("the snapshot has no such chunk")
	}
	// Read side by side, since a service takes long for each.
	for batch := range slices.Chunk(wanted.Chunks, c.objects.parallelism()) {
		objects := make([][]byte, len(batch))
		err := c.objects.forEach(ctx, len(batch), func(ctx context.Context, i int) (err error) {
			objects[i], err = c.find(ctx, chunkName(m.tenant, chunks[batch[i]]))
			return err
		})
		if err != nil {
			return c.objects.explain(err)
		}
		for _, object := range objects {
			if err := writeObject(w, object); err != nil {
				return err
			}
		}
	}
	return nil
}

// receive asks another store for those of the chunks that this one lacks, and stores them.
func (u *chunkUpload) receive(ctx context.Context, chunks []*storepb.Chunk, ask AskFunc) error {
	wanted, err := u.missing(ctx, chunks)
	if err != nil || len(wanted.Chunks) == 0 {
		return err
	}
	stream, err := ask(wanted)
	if err != nil {
		return err
	}
	defer stream.Close()
	objects := bufio.NewReader(stream)
	jobs := u.objects.newJobs(ctx)
	for _, i := range wanted.Chunks {
		object, err := readObject(objects)
		if err != nil {
			return jobs.finish(fmt.Errorf("reading from the other region: %w", err))
		}
		if err := jobs.do(func(ctx context.Context) error { return u.receiveChunk(ctx, chunks[i], object) }); err != nil {
			return jobs.finish(err)
		}
	}
	return jobs.finish(nil)
}

func (u *chunkUpload) missing(ctx context.Context, chunks []*storepb.Chunk) (*storepb.Wanted, error) {
	var mu sync.Mutex
	wanted := &storepb.Wanted{}
	err := u.objects.forEach(ctx, len(chunks), func(ctx context.Context, i int) error {
		lacks, err := u.lacks(ctx, chunkName(u.tenant, chunks[i]))
		if lacks {
			mu.Lock()
			defer mu.Unlock()
			wanted.Chunks = append(wanted.Chunks, uint32(i))
		}
		return err
	})
	return wanted, err
}

func writeObject(w io.Writer, object []byte) error {
	if err := binary.Write(w, binary.BigEndian, uint32(len(object))); err != nil {
		return err
	}
	_, err := w.Write(object)
	return err
}

func readObject(r io.Reader) ([]byte, error) {
	var length uint32
	if err := binary.Read(r, binary.BigEndian, &length); err != nil {
		return nil, err
	}
	if length > maxChunkObjectBytes {
		return nil, fmt.Errorf("a chunk has %d bytes", length)
	}
	object := make([]byte, length)
	_, err := io.ReadFull(r, object)
	return object, err
}

// receiveChunk checks first. Other snapshots will rely on whatever has that name.
func (u *chunkUpload) receiveChunk(ctx context.Context, chunk *storepb.Chunk, object []byte) error {
	scratch := chunkBuffers.Get().(*chunkBuffer)
	defer chunkBuffers.Put(scratch)
	if _, err := u.objects.codec.openChunk(u.tenant, chunk, slices.Clone(object), scratch); err != nil {
		return fmt.Errorf("from the other region: %w", err)
	}
	return u.putObject(ctx, chunkName(u.tenant, chunk), object)
}
