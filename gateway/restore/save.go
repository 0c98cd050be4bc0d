package restore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"connectrpc.com/connect"

	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/failure"
	"skerry.dev/skerry/region/consensus/backup"
)

type partStream = connect.ServerStreamForClient[backuppb.Frame]

// Save writes a backup. It calls begin once every snapshot has been taken, and not after a
// refusal. partial lets it leave out the regions that are down.
func (d Deployment) Save(ctx context.Context, adminKey string, partial bool, begin func() io.Writer) error {
	taken := time.Now()
	open := func(group string, client backuppb.BackupClient) (*partStream, error) {
		req := &backuppb.SaveRequest{}
		if group == backup.Federation {
			req.Federation = true
			req.AdminKey = adminKey
		}
		stream, err := client.Save(ctx, req)
		if err == nil && !beginsPart(stream, group) {
			err = cmp.Or(stream.Err(), errors.New("it has sent something else"))
			stream.Close()
		}
		return stream, err
	}
	streams, errs := askEach(ctx, d, append(d.regions(), backup.Federation), open)
	for _, stream := range streams {
		defer stream.Close()
	}
	if err := errs[backup.Federation]; err != nil {
		return refusal(backup.Federation, err, "no backup can be taken without it")
	}
	if len(errs) > 0 && !partial {
		return firstRefusal(errs, "mend that, or accept a backup without it with --partial")
	}

	header := &backuppb.Header{TakenUnixMs: taken.UnixMilli(), Missing: map[string]string{}}
	for region, err := range errs {
		header.Missing[region] = failure.Message(err)
	}
	file, err := backup.NewWriter(begin(), adminKey, header)
	if err != nil {
		return err
	}
	for _, group := range slices.Sorted(maps.Keys(streams)) {
		if err = copyPart(file, streams[group]); err != nil {
			err = fmt.Errorf("%s: %w", nameOf(group), err)
			break
		}
	}
	return errors.Join(err, file.Close(err))
}

// beginsPart receives a stream's first frame, and reports whether that starts the group's part.
func beginsPart(stream *partStream, group string) bool {
	if !stream.Receive() {
		return false
	}
	part := stream.Msg().GetPart()
	return part != nil && part.Region == group
}

// copyPart takes a stream whose first frame has been received.
func copyPart(file *backup.Writer, stream *partStream) error {
	for first := true; first || stream.Receive(); first = false {
		// One region must not be able to write another's part.
		if !first && stream.Msg().GetData() == nil {
			return errors.New("it has sent something else than its data")
		}
		if err := file.Add(stream.Msg()); err != nil {
			return err
		}
	}
	return stream.Err()
}
