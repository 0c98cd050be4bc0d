package transfer

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"

	skerry "skerry.dev/skerry/sdk/go"
	"skerry.dev/skerry/tools/cli/progress"
)

// Download copies remote to local, or into it if that is a directory. A local of "-" is stdout.
// Whatever the sandbox sends, nothing else is written, and what is there is replaced only
// once all has arrived.
func Download(
	ctx context.Context, sandbox *skerry.Sandbox, remote, local string, line *progress.Line,
) (Summary, error) {
	j := &job{sandbox: sandbox, progress: line, Summary: Summary{Destination: local}}
	there, err := j.stat(ctx, remote)
	if err != nil {
		return Summary{}, err
	}
	var file *skerry.File
	if !there.IsDir {
		file, err = sandbox.Open(ctx, remote)
		// With a name that stat cannot take, only this tells a directory.
		if err != nil && (there.Path != "" || skerry.StatusOf(err) != http.StatusBadRequest) {
			return Summary{}, err
		}
		if err == nil {
			defer file.Close()
		}
	}
	if local == "-" && file == nil {
		return Summary{}, fmt.Errorf("%q is a directory; copy it to one, or run tar with `skerry sandbox exec`", remote)
	}
	if local != "-" {
		if j.Destination, err = destination(local, nameOf(remote), file == nil); err != nil {
			return Summary{}, err
		}
	}
	if file == nil {
		err = j.downloadTree(ctx, remote)
	} else {
		line.Expect(file.Size)
		err = save(j.Destination, j.counted(file), 0o666|there.Permissions&0o111)
	}
	return j.summary(), err
}

// destination follows the links that the user has named, and no others.
func destination(local, name string, isTree bool) (string, error) {
	endsInSeparator := strings.HasSuffix(filepath.ToSlash(local), "/")
	switch info, err := os.Stat(local); {
	case errors.Is(err, fs.ErrNotExist) && (isTree || !endsInSeparator):
		return local, nil
	case err != nil:
		return "", err
	case isTree && !info.IsDir():
		return "", fmt.Errorf("%s is a file, and the source is a directory; name another destination", local)
	case isStdout(info): // which may be a file that the shell is appending to
		return "-", nil
	case info.Mode().IsRegular():
		return filepath.EvalSymlinks(local)
	case !info.IsDir() || name == "":
		return local, nil
	}
	if !canBeNamedHere(name) {
		return "", fmt.Errorf("%q %s; name the destination in full", name, badName)
	}
	inside := local + name                                // not cleaned, so that it cannot become "-"
	isDrive := onWindows && strings.HasSuffix(local, ":") // C: is that drive's working directory, and not its root
	if !endsInSeparator && !isDrive {
		inside = local + string(filepath.Separator) + name
	}
	if info, err := os.Lstat(inside); err == nil && info.Mode().Type() == fs.ModeSymlink {
		return "", fmt.Errorf("%s is a symbolic link; remove it, or name it as the destination", inside)
	}
	return inside, nil
}

func isStdout(info fs.FileInfo) bool {
	stdout, err := os.Stdout.Stat()
	return err == nil && os.SameFile(info, stdout)
}

// save gives a new file that mode, less the umask. One that exists keeps its own.
func save(path string, content io.Reader, mode fs.FileMode) error {
	if path == "-" {
		_, err := io.Copy(os.Stdout, content)
		return err
	}
	// A device such as /dev/null must not be replaced.
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() {
		device, err := os.OpenFile(path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		_, err = io.Copy(device, content)
		return errors.Join(err, device.Close())
	}
	stage, err := os.MkdirTemp(filepath.Dir(path), stagePrefix)
	if err != nil {
		return fmt.Errorf("writing %s: %w", path, errors.Unwrap(err))
	}
	defer os.RemoveAll(stage)
	temp, err := os.OpenFile(filepath.Join(stage, "file"), os.O_WRONLY|os.O_CREATE|os.O_EXCL, mode)
	if err != nil {
		return err
	}
	defer temp.Close()
	if old, err := os.Stat(path); err == nil {
		if err := temp.Chmod(old.Mode().Perm()); err != nil {
			return err
		}
	}
	if _, err := io.Copy(temp, content); err != nil {
		return fmt.Errorf("%s is left as it was: %w", path, err)
	}
	if err := errors.Join(temp.Sync(), temp.Close()); err != nil {
		return err
	}
	return os.Rename(temp.Name(), path)
}

func (j *job) downloadTree(ctx context.Context, remote string) error {
	ctx, cancel := context.WithCancel(ctx)
	reader, writer := io.Pipe()
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		if j.isIsolate() {
			writer.CloseWithError(j.packByCalls(ctx, remote, writer))
		} else {
			writer.CloseWithError(j.shell(ctx, `cd "$p" && exec tar -cf - .`, remote, skerry.Stdio{Out: writer}))
		}
	}()
	defer func() {
		cancel()
		reader.Close()
		<-ended
	}()
	return j.unpack(reader)
}
