package transfer

import (
	"archive/tar"
	"bufio"
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strings"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/progress"
)

// Upload copies local to remote, or into it if that is a directory or ends in a slash.
// A local of "-" is stdin.
func Upload(ctx context.Context, sandbox *skerry.Sandbox, local, remote string, line *progress.Line) (Summary, error) {
	j := &job{sandbox: sandbox, progress: line, Summary: Summary{Destination: remote}}
	if local == "-" {
		err := sandbox.Upload(ctx, remote, j.counted(os.Stdin))
		return j.summary(), err
	}
	file, err := os.Open(local)
	if err != nil {
		return Summary{}, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return Summary{}, err
	}
	there, err := j.stat(ctx, remote)
	if err != nil {
		return Summary{}, err
	}
	if there.IsDir || strings.HasSuffix(remote, "/") {
		j.Destination = path.Join(remote, nameOfLocal(local))
	}
	if info.IsDir() {
		err = j.uploadTree(ctx, local)
	} else {
		line.Expect(info.Size())
		err = sandbox.Upload(ctx, j.Destination, j.counted(file))
		if err == nil && info.Mode().IsRegular() && info.Mode()&0o100 != 0 && !j.isIsolate() {
			err = j.shell(ctx, `[ -x "$p" ] || chmod +x "$p"`, j.Destination, skerry.Stdio{})
		}
	}
	return j.summary(), err
}

func (j *job) uploadTree(ctx context.Context, dir string) error {
	reader, writer := io.Pipe()
	packed := make(chan struct{})
	go func() {
		defer close(packed)
		writer.CloseWithError(j.pack(dir, writer))
	}()
	defer func() {
		reader.Close()
		<-packed
	}()
	if j.isIsolate() {
		return j.extractByCalls(ctx, reader)
	}
	return j.shell(ctx, `mkdir -p "$p" && cd "$p" && exec tar -xof -`, j.Destination, skerry.Stdio{In: reader})
}

func (j *job) pack(dir string, out io.Writer) error {
	dir, err := filepath.EvalSymlinks(dir)
	if err != nil {
		return err
	}
	buffered := bufio.NewWriterSize(out, 1<<20) // each write is a round trip
	archive := tar.NewWriter(buffered)
	err = filepath.WalkDir(dir, func(full string, entry fs.DirEntry, err error) error {
		if err != nil || full == dir {
			return err
		}
		name, err := filepath.Rel(dir, full)
		if err != nil {
			return err
		}
		return j.packEntry(archive, full, filepath.ToSlash(name), entry)
	})
	if err != nil {
		return err
	}
	if err := archive.Close(); err != nil {
		return err
	}
	return buffered.Flush()
}

func (j *job) packEntry(archive *tar.Writer, full, name string, entry fs.DirEntry) error {
	info, err := entry.Info()
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatGNU}
	if onWindows {
		header.Mode &^= 0o022 // Go reports all that can be written there as writable by everyone
	}
	switch entry.Type() {
	case fs.ModeDir:
		header.Typeflag = tar.TypeDir
		return archive.WriteHeader(header)
	case fs.ModeSymlink:
		if j.isIsolate() {
			j.skip(name, "is a symbolic link, which an isolate cannot have")
			return nil
		}
		target, err := os.Readlink(full)
		if err != nil {
			return err
		}
		header.Typeflag = tar.TypeSymlink
		header.Linkname = filepath.ToSlash(target)
		return archive.WriteHeader(header)
	case 0:
		header.Typeflag = tar.TypeReg
		header.Size = info.Size()
	default:
		j.skip(name, notCopied)
		return nil
	}
	file, err := os.Open(full)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	if _, err := io.CopyN(archive, j.counted(file), header.Size); err != nil {
		return fmt.Errorf("copying %s: %w", full, err)
	}
	return nil
}
