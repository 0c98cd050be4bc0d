// Package backup writes and reads the file that holds a deployment's backup.
//
// The file is one line that names its format, and then an age file (age-encryption.org)
// whose passphrase is the admin key. That holds Frames, each after its length as a varint.
package backup

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"io"
	"slices"
	"time"

	"filippo.io/age"
	"google.golang.org/protobuf/encoding/protodelim"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/backuppb"
	"skerry.dev/skerry/proto/stored"
)

// Format is the version of the files that this build writes.
const Format = 1

const (
	firstLine = "skerry-backup %d\n"
	// workFactor is low, since an admin key is 256 random bits and cannot be guessed.
	workFactor    = 10
	maxFrameBytes = 1 << 20
	maxParts      = 10_000
)

// ErrWrongKey means that the file was not made under this admin key.
var ErrWrongKey = errors.New(
	"this admin key does not open the backup; it needs that of the deployment which it was taken of")

// A Writer writes one backup.
type Writer struct {
	sealed io.WriteCloser
	sums   []hash.Hash
}

// NewWriter begins a backup, which is not whole until Close.
func NewWriter(w io.Writer, adminKey string, header *backuppb.Header) (*Writer, error) {
	recipient, err := age.NewScryptRecipient(adminKey)
	if err != nil {
		return nil, err
	}
	recipient.SetWorkFactor(workFactor)
	if _, err := fmt.Fprintf(w, firstLine, Format); err != nil {
		return nil, err
	}
	out := &Writer{}
	if out.sealed, err = age.Encrypt(w, recipient); err != nil {
		return nil, err
	}
	return out, out.Add(&backuppb.Frame{Kind: &backuppb.Frame_Header{Header: header}})
}

// Add takes a Part, and then each piece of its data.
func (w *Writer) Add(frame *backuppb.Frame) error {
	if frame.GetPart() != nil {
		w.sums = append(w.sums, sha256.New())
	} else if len(w.sums) > 0 {
		w.sums[len(w.sums)-1].Write(frame.GetData())
	}
	_, err := protodelim.MarshalTo(w.sealed, frame)
	return err
}

// Close ends the backup. If failure is not nil, readers refuse it with that reason.
func (w *Writer) Close(failure error) error {
	end := &backuppb.End{}
	if failure != nil {
		end.Failure = fmt.Sprintf("%.1000s", bytes.ToValidUTF8([]byte(failure.Error()), nil))
	}
	for _, sum := range w.sums {
		end.Sha256 = append(end.Sha256, sum.Sum(nil))
	}
	return errors.Join(w.Add(&backuppb.Frame{Kind: &backuppb.Frame_End{End: end}}), w.sealed.Close())
}

// Read checks all of a backup, and describes it. Each part's data goes to the writer that
// keep returns, which must not be trusted unless Read succeeds. keep may be, or return, nil.
func Read(file io.Reader, adminKey string, keep func(*backuppb.Part) io.Writer) (api.Backup, error) {
	frames, format, err := open(bufio.NewReader(file), adminKey)
	if err != nil {
		return api.Backup{}, err
	}
	r := reader{keep: keep, summary: api.Backup{Format: format}}
	for {
		frame := &backuppb.Frame{}
		if err := (protodelim.UnmarshalOptions{MaxSize: maxFrameBytes}).UnmarshalFrom(frames, frame); err != nil {
			return r.summary, damaged(err)
		}
		if !r.expects(frame) {
			return r.summary, damaged(errors.New("its frames are out of order"))
		}
		if end := frame.GetEnd(); end != nil {
			return r.summary, checkEnd(end, r.sums, frames)
		}
		if err := r.add(frame); err != nil {
			return r.summary, err
		}
	}
}

// A reader is the state of one Read.
type reader struct {
	keep      func(*backuppb.Part) io.Writer
	summary   api.Backup
	hasHeader bool
	sums      []hash.Hash // one for each part
	data      io.Writer   // takes the current part's data; nil before the first part
}

// expects reports whether a frame may come next.
func (r *reader) expects(frame *backuppb.Frame) bool {
	switch {
	case !r.hasHeader:
		return frame.GetHeader() != nil
	case frame.GetHeader() != nil, len(r.sums) > maxParts:
		return false
	case frame.GetPart() != nil, frame.GetEnd() != nil:
		return true
	default:
		return r.data != nil
	}
}

// add takes any expected frame but the end.
func (r *reader) add(frame *backuppb.Frame) error {
	switch kind := frame.Kind.(type) {
	case *backuppb.Frame_Header:
		r.hasHeader = true
		r.summary.TakenAt = time.UnixMilli(kind.Header.TakenUnixMs).UTC()
		r.summary.Missing = kind.Header.Missing
	case *backuppb.Frame_Part:
		r.beginPart(kind.Part)
	default:
		if _, err := r.data.Write(frame.GetData()); err != nil {
			return err
		}
		r.summary.Parts[len(r.sums)-1].Bytes += int64(len(frame.GetData()))
	}
	return nil
}

func (r *reader) beginPart(part *backuppb.Part) {
	described := api.BackupPart{Region: part.Region, Source: part.Source, Counts: part.Counts}
	r.summary.Parts = append(r.summary.Parts, described)
	sum := sha256.New()
	r.sums = append(r.sums, sum)
	r.data = sum
	if r.keep == nil {
		return
	}
	if w := r.keep(part); w != nil {
		r.data = io.MultiWriter(sum, w)
	}
}

// Is reports whether r begins as a backup does, of whatever format.
func Is(r io.Reader) bool {
	var format uint32
	_, err := fmt.Fscanf(io.LimitReader(r, 64), firstLine, &format)
	return err == nil
}

func open(r *bufio.Reader, adminKey string) (frames *bufio.Reader, format uint32, _ error) {
	line, err := r.ReadSlice('\n')
	if err != nil && !errors.Is(err, io.EOF) && !errors.Is(err, bufio.ErrBufferFull) {
		return nil, 0, err
	}
	if _, err := fmt.Sscanf(string(line), firstLine, &format); err != nil {
		return nil, 0, errors.New("this is not a file that `skerry backup` has made")
	}
	if err := stored.CheckFormat(format, Format); err != nil {
		return nil, 0, fmt.Errorf("the backup cannot be read: %w", err)
	}
	identity, err := age.NewScryptIdentity(adminKey)
	if err != nil {
		return nil, 0, ErrWrongKey
	}
	identity.SetMaxWorkFactor(workFactor) // or a file could ask for gigabytes
	plain, err := age.Decrypt(r, identity)
	if _, ok := errors.AsType[*age.NoIdentityMatchError](err); ok {
		return nil, 0, ErrWrongKey
	}
	if err != nil {
		return nil, 0, damaged(err)
	}
	return bufio.NewReader(plain), format, nil
}

func checkEnd(end *backuppb.End, sums []hash.Hash, rest *bufio.Reader) error {
	if end.Failure != "" {
		return fmt.Errorf("the backup was not finished: %s", end.Failure)
	}
	matches := func(sum hash.Hash, want []byte) bool { return bytes.Equal(sum.Sum(nil), want) }
	if !slices.EqualFunc(sums, end.Sha256, matches) {
		return damaged(errors.New("a checksum is wrong"))
	}
	if _, err := rest.ReadByte(); !errors.Is(err, io.EOF) {
		return damaged(errors.New("there is more after its end"))
	}
	return nil
}

func damaged(cause error) error { return fmt.Errorf("the backup is damaged or cut short: %w", cause) }
