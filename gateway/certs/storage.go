package certs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"

	"skerry.dev/skerry/proto/stored"
)

// storageFormat 1 is certmagic's own layout.
const storageFormat = 1

// openStorage makes an ACME directory if need be, and refuses one of a later format.
func openStorage(dir string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	path := filepath.Join(dir, "format")
	text, err := os.ReadFile(path)
	if errors.Is(err, os.ErrNotExist) {
		return renameio.WriteFile(path, fmt.Appendln(nil, storageFormat), 0o600)
	}
	if err != nil {
		return err
	}
	format, err := strconv.ParseUint(strings.TrimSpace(string(text)), 10, 32)
	if err == nil {
		err = stored.CheckFormat(uint32(format), storageFormat)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}
