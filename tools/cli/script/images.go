package script

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	skerry "skerry.dev/skerry/sdk/go"
)

const (
	maxImages     = 1000
	maxImageBytes = 1 << 30 // of all together
	// maxNamesakes is how many names are tried for one image.
	maxNamesakes = 10_000
)

var imageExtensions = []string{".png", ".jpg", ".jpeg", ".gif", ".webp", ".svg", ".pdf"}

// SaveImages copies the images that the script has written in its working directory to dir.
// Since the guest chooses their names, none replaces a file. It returns those that it has saved,
// also with an error.
func (s *Installed) SaveImages(ctx context.Context, dir string) (saved []string, _ error) {
	entries, err := s.sandbox.ListDir(ctx, s.Command.Dir, 1)
	if err != nil {
		return nil, err
	}
	room := int64(maxImageBytes)
	for _, entry := range entries {
		isFile := !entry.IsDir && entry.LinkTarget == ""
		isImage := slices.Contains(imageExtensions, strings.ToLower(path.Ext(entry.Name)))
		if !isFile || !isImage || slices.Contains(s.before, entry) {
			continue
		}
		if len(saved) == maxImages {
			return saved, fmt.Errorf("there are more than %d; use `skerry sandbox` to keep a sandbox and copy from it",
				maxImages)
		}
		local, err := s.saveImage(ctx, entry, dir, &room)
		if err != nil {
			return saved, fmt.Errorf("%.200q: %w", entry.Name, err)
		}
		saved = append(saved, local)
	}
	return saved, nil
}

func (s *Installed) saveImage(ctx context.Context, entry skerry.FileInfo, dir string, room *int64) (string, error) {
	image, err := s.sandbox.Open(ctx, entry.Path)
	if err != nil {
		return "", err
	}
	defer image.Close()
	file, err := createUnique(dir, entry.Name)
	if err != nil {
		return "", err
	}
	n, err := io.Copy(file, io.LimitReader(image, *room+1))
	*room -= n
	if *room < 0 {
		err = fmt.Errorf("the images have more than %d MiB", maxImageBytes>>20)
	}
	if err = errors.Join(err, file.Close()); err != nil {
		os.Remove(file.Name())
	}
	return file.Name(), err
}

// createUnique makes a new file directly in dir, under a harmless name like the one given.
func createUnique(dir, name string) (*os.File, error) {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return nil, err
	}
	extension := path.Ext(name)
	stem := strings.Map(func(r rune) rune {
		if unicode.IsLetter(r) || unicode.IsDigit(r) || strings.ContainsRune(" .-_", r) {
			return r
		}
		return '_'
	}, strings.TrimSuffix(name, extension))
	isHiddenOrOption := stem == "" || stem[0] == '.' || stem[0] == '-'
	if isHiddenOrOption || !filepath.IsLocal(stem+extension) { // on Windows, a name such as NUL.png is a device
		stem = "_" + stem
	}
	name = stem + extension
	for n := 2; ; n++ {
		file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
		if !errors.Is(err, fs.ErrExist) || n > maxNamesakes {
			return file, err
		}
		name = fmt.Sprintf("%s.%d%s", stem, n, extension)
	}
}
