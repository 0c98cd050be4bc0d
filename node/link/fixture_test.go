package link

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"

	"skerry.dev/skerry/proto/stored/storedtest"
)

// A snapshot holds the daemon that it was taken with, so what that says and expects is a stored format.
func TestFixtures(t *testing.T) {
	said := hello{instanceID{1, 2, 3}, 4, 5, 6}
	answered := welcome{statusTooManyStreams, 7}
	frame := header{frameData, 8, 9}
	encode := func() []byte {
		var b bytes.Buffer
		_ = writeHandshake(&b, said)
		return append(append(b.Bytes(), encodeWelcome(answered)...), encodeHeader(frame)...)
	}
	storedtest.Each(t, "guest-link", version, func(t *testing.T, dir string) {
		storedtest.Check(t, os.WriteFile(filepath.Join(dir, "wire"), encode(), 0o600))
	}, func(t *testing.T, dir string) {
		wire, _ := os.ReadFile(filepath.Join(dir, "wire"))
		var h hello
		var w welcome
		r := bytes.NewBuffer(wire)
		storedtest.Check(t, errors.Join(readHandshake(r, &h), readHandshake(r, &w)))
		f, err := parseHeader(r.Bytes())
		storedtest.Equal(t, []any{h, w, f, err}, []any{said, answered, frame, nil})
		storedtest.Equal(t, encode(), wire) // an old daemon has to understand us too
	})
}
