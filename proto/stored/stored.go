// Package stored reads and writes small files that hold one versioned message.
package stored

import (
	"errors"
	"fmt"
	"os"

	"github.com/google/renameio/v2"
	"google.golang.org/protobuf/proto"
)

// ErrLater is the cause of an error about what a later release has written.
var ErrLater = errors.New("run a later release")

// A Message carries the version of its own format.
type Message interface {
	proto.Message
	GetFormat() uint32
}

// Write replaces the file at path, so that a power cut leaves the old contents
// or the new.
func Write(path string, m Message) error {
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600)
}

// Sync makes a file, or the entries of a directory, outlast a power cut.
func Sync(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}

// Read fills m from the file at path. A missing file gives os.ErrNotExist.
func Read(path string, m Message, newest uint32) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := Decode(data, m, newest); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

// Decode fills m from data, if its format is no later than newest.
func Decode(data []byte, m Message, newest uint32) error {
	// The version comes first, so it has been read even if the rest has changed its meaning.
	if err := proto.Unmarshal(data, m); err != nil && m.GetFormat() <= newest {
		return err
	}
	return CheckFormat(m.GetFormat(), newest)
}

// CheckFormat refuses what a later release wrote, rather than misread it.
func CheckFormat(format, newest uint32) error {
	switch {
	case format == 0:
		return fmt.Errorf("it has no format version, so it is damaged or not Skerry's")
	case format > newest:
		return fmt.Errorf("it has format %d, and this release reads up to %d: %w", format, newest, ErrLater)
	}
	return nil
}
