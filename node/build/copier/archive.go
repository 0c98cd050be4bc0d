package copier

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/bzip2"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/zstd"
	"github.com/therootcompany/xz"

	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/buildpb"
)

// maxWindow bounds a decompressor's memory. It is above what `xz -9` and `zstd --long` use.
const maxWindow = 128 << 20

// Decompress returns what a stream holds, in whichever form Docker takes: plain, gzip, bzip2, xz or zstd.
func Decompress(stream io.Reader) (io.ReadCloser, error) {
	buffered := bufio.NewReaderSize(stream, 256<<10)
	switch magic, err := buffered.Peek(10); {
	case err != nil && !errors.Is(err, io.EOF):
		return nil, err
	case bytes.HasPrefix(magic, []byte("\x1f\x8b")):
		return gzip.NewReader(buffered)
	case bytes.HasPrefix(magic, []byte("BZh")) && bytes.HasSuffix(magic, []byte("1AY&SY")):
		return io.NopCloser(bzip2.NewReader(buffered)), nil
	case bytes.HasPrefix(magic, []byte("\xfd7zXZ\x00")):
		plain, err := xz.NewReader(buffered, maxWindow)
		return io.NopCloser(plain), err
	case bytes.HasPrefix(magic, []byte("\x28\xb5\x2f\xfd")):
		plain, err := zstd.NewReader(buffered, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
		if err != nil {
			return nil, err
		}
		return plain.IOReadCloser(), nil
	}
	return io.NopCloser(buffered), nil
}

// isArchive goes by a file's contents, and not by its name.
func isArchive(f rootfs.File) bool {
	if !f.IsRegular() {
		return false
	}
	plain, err := Decompress(f.Open())
	if err != nil {
		return false
	}
	defer plain.Close()
	_, err = tar.NewReader(plain).Next()
	return err == nil
}

// addArchive keeps the owners and modes that are in it.
func (w *writer) addArchive(f rootfs.File, dir string) error {
	if err := w.makeDirectories(dir); err != nil {
		return err
	}
	if w.forDigest { // its own bytes say as much, and are quicker to read
		h := f.Header(dir)
		h.Uname = "unpacked"
		if err := w.writeHeader(h); err != nil {
			return err
		}
		return w.writeContents(f.Open())
	}
	plain, err := Decompress(f.Open())
	if err != nil {
		return err
	}
	defer plain.Close()
	for entries := tar.NewReader(plain); ; {
		h, err := entries.Next()
		if errors.Is(err, io.EOF) {
			_, err = io.CopyN(io.Discard, plain, maxWindow) // the checksum comes after the padding
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}
		if err != nil {
			return fmt.Errorf("it is damaged or cut short: %w", err)
		}
		if err := w.addEntry(h, entries, dir); err != nil {
			return fmt.Errorf("%.200q: %w", h.Name, err)
		}
	}
}

func (w *writer) addEntry(entry *tar.Header, contents io.Reader, dir string) error {
	if leadsOut(entry.Name) || entry.Typeflag == tar.TypeLink && leadsOut(entry.Linkname) {
		return errors.New("it lies outside the destination")
	}
	h := &tar.Header{
		Typeflag: entry.Typeflag, Name: path.Join(dir, entry.Name), Linkname: entry.Linkname,
		Mode: entry.Mode & 0o7777, Uid: entry.Uid, Gid: entry.Gid, ModTime: entry.ModTime.Truncate(time.Second),
	}
	switch entry.Typeflag {
	case tar.TypeReg, tar.TypeGNUSparse:
		h.Typeflag, h.Size = tar.TypeReg, entry.Size
		if capabilities := entry.PAXRecords[buildpb.CapabilityRecord]; capabilities != "" {
			h.PAXRecords = map[string]string{buildpb.CapabilityRecord: capabilities}
		}
	case tar.TypeLink:
		h.Linkname = path.Join(dir, entry.Linkname)
	case tar.TypeDir:
		isLinkToDirectory := w.To.Stat(h.Name).IsDir() && !w.To.Lstat(h.Name).IsDir()
		if h.Name == "/" || isLinkToDirectory {
			return nil
		}
	case tar.TypeSymlink, tar.TypeFifo:
	default: // an image holds no devices
		return nil
	}
	if err := w.writeHeader(h); err != nil {
		return err
	}
	return w.writeContents(contents)
}

func leadsOut(name string) bool { return strings.HasPrefix(path.Clean(name)+"/", "../") }
