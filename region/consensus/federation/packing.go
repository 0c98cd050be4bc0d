package federation

import (
	"bytes"
	"fmt"
	"io"

	"github.com/klauspost/compress/zstd"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/stored"
)

// A restore and a CatchUp replace all templates in one entry, which Raft has to get to each voter
// within seconds. So many templates are compressed.

// maxUnpackedBytes is more than a voter of release 33eca20, which cannot unpack, lets templates take.
const maxUnpackedBytes = 10 << 20

// carried returns the directory whose templates a change puts in place of all others, or nil.
func carried(change *directorypb.Change) *directorypb.Directory {
	if restore := change.GetRestore(); restore != nil {
		return restore.Directory
	}
	return change.GetCatchUp().GetLater()
}

func packTemplates(change *directorypb.Change) error {
	d := carried(change)
	if d == nil {
		return nil
	}
	d.PackedTemplates = nil // only the leader may set it, since every voter has to be able to read it
	templates := &directorypb.Directory{Format: directorypb.Format, OwnTemplates: d.OwnTemplates}
	data, err := proto.Marshal(templates)
	if err != nil || len(data) <= maxUnpackedBytes {
		return err
	}
	if err := stored.CheckEncoded(data, templates); err != nil {
		return fmt.Errorf("the leading scheduler cannot record the templates: %w", err)
	}
	compressor, err := zstd.NewWriter(nil, zstd.WithEncoderConcurrency(1))
	if err != nil {
		return err
	}
	d.PackedTemplates = compressor.EncodeAll(data, nil)
	d.OwnTemplates = nil
	return nil
}

func unpackTemplates(change *directorypb.Change) error {
	d := carried(change)
	if len(d.GetPackedTemplates()) == 0 {
		return nil
	}
	decompressor, err := zstd.NewReader(bytes.NewReader(d.PackedTemplates), zstd.WithDecoderConcurrency(1))
	if err != nil {
		return err
	}
	defer decompressor.Close()
	data, err := io.ReadAll(decompressor)
	if err != nil {
		return err
	}
	templates := &directorypb.Directory{}
	if err := stored.DecodeWhole(data, templates, directorypb.Format); err != nil {
		return err
	}
	d.OwnTemplates = templates.OwnTemplates
	return nil
}
