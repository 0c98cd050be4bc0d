package kept

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"

	"skerry.dev/skerry/node/sparse"
	"skerry.dev/skerry/proto/nodepb"
)

// A machine reads its images for as long as it, or any snapshot of it, exists,
// and an upgrade replaces them. So a host links those that are installed into
// its own folder. From another filesystem it keeps them open instead, and copies
// them only once a user's snapshot needs that.

// namedBytes is how much of an image its name depends on, beside its size. That
// is all of the daemon's. A root image starts with an ID that is new for each build.
const namedBytes = 16 << 20

// NameImage returns a name that is the same on every host.
func NameImage(path string) (string, error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	if _, err := io.Copy(sum, io.LimitReader(f, namedBytes)); err != nil {
		return "", err
	}
	size, err := f.Seek(0, io.SeekEnd)
	fmt.Fprint(sum, size)
	return fmt.Sprintf("%.10x", sum.Sum(nil)), err
}

// openImage returns the name of an installed image.
func (s *Set) openImage(path string) (string, error) {
	name, err := NameImage(path)
	if err != nil {
		return "", err
	}
	if err := os.Link(path, s.path(imagesDir, name)); err != nil && !errors.Is(err, os.ErrExist) {
		if s.unlinked[name], err = os.Open(path); err != nil {
			return "", err
		}
	}
	return name, nil
}

// ImagePath returns where a machine can read an image.
func (s *Set) ImagePath(name string) string {
	if f := s.unlinked[name]; f != nil {
		return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), f.Fd())
	}
	return s.path(imagesDir, name)
}

// KeepImages makes sure that images outlast an upgrade.
func (s *Set) KeepImages(images *nodepb.Images) error {
	s.changing.Lock()
	defer s.changing.Unlock()
	for _, name := range []string{images.Root, images.Guest} {
		if _, err := os.Stat(s.path(imagesDir, name)); err == nil || name == "" {
			continue
		}
		if s.unlinked[name] == nil {
			return errors.New("its image has been replaced by an upgrade since it started")
		}
		if err := sparse.MergeToFile(s.path(imagesDir, name), []string{s.ImagePath(name)}); err != nil {
			return err
		}
	}
	return nil
}
