package transfer

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path"
	"strings"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// An isolate has no tar, so this file does its work with a call for each file.

func (j *job) isIsolate() bool { return api.IsIsolate(j.sandbox.Runtime) }

// extractByCalls takes an archive of our own, which has only directories and files.
func (j *job) extractByCalls(ctx context.Context, stream io.Reader) error {
	err := j.sandbox.MakeDir(ctx, j.Destination)
	for archive := tar.NewReader(stream); err == nil; {
		var header *tar.Header
		header, err = archive.Next()
		switch {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
		case header.Typeflag == tar.TypeDir:
			err = j.sandbox.MakeDir(ctx, path.Join(j.Destination, header.Name))
		default:
			err = j.sandbox.Upload(ctx, path.Join(j.Destination, header.Name), archive)
		}
	}
	return err
}

func (j *job) packByCalls(ctx context.Context, remote string, out io.Writer) error {
	top, err := j.sandbox.Stat(ctx, remote)
	if err != nil {
		return err
	}
	entries, err := j.sandbox.ListDir(ctx, top.Path, math.MaxInt32)
	if err != nil {
		return err
	}
	archive := tar.NewWriter(out)
	for _, entry := range entries {
		name := path.Join(".", strings.TrimPrefix(entry.Path, top.Path))
		if err := j.packByCall(ctx, archive, name, entry); err != nil {
			return err
		}
	}
	return archive.Close()
}

func (j *job) packByCall(ctx context.Context, archive *tar.Writer, name string, entry skerry.FileInfo) error {
	header := &tar.Header{Name: name, Mode: int64(entry.Permissions), ModTime: entry.Modified, Typeflag: tar.TypeDir}
	if entry.IsDir {
		return archive.WriteHeader(header)
	}
	file, err := j.sandbox.Open(ctx, entry.Path)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Typeflag = tar.TypeReg
	header.Size = entry.Size
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	n, err := io.Copy(archive, file)
	if n < entry.Size && err == nil || errors.Is(err, tar.ErrWriteTooLong) {
		return fmt.Errorf("%q has changed during the copy; try again", entry.Path)
	}
	return err
}
