package copier

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/dockerfile"
)

// maxVisits bounds the search for one pattern, which links could lead in circles.
const maxVisits = 4 << 20

// A Source is one thing to copy.
type Source struct {
	File rootfs.File
	// Name is its path under the destination, if that is a directory.
	Name string
	// Whole copies a directory under its name. Otherwise a directory stands for its contents.
	Whole bool
	// Unpack takes a tar archive for the files in it.
	Unpack bool

	// above has the directories in Name, from the outermost.
	above []rootfs.File
}

// Find returns what a source of COPY names. A pattern may match nothing. With parents, each
// keeps its path, or the part of that after "/./", and ** matches any number of directories.
func Find(tree *rootfs.Tree, source string, parents bool) (found []Source, _ error) {
	pattern := path.Join("/", source)
	names := []string{pattern}
	if !tree.Exists(pattern) {
		if !dockerfile.IsPattern(pattern) {
			return nil, fmt.Errorf("%.200s does not exist", pattern)
		}
		search := &search{tree: tree, anyDepth: parents}
		var err error
		if names, err = search.glob(pattern); err != nil {
			return nil, fmt.Errorf("%.200s: %w", source, err)
		}
	}
	skipped := 0
	if pivot, _, ok := strings.Cut(source, "/./"); ok {
		skipped = len(split(pivot))
	}
	for _, name := range names {
		s := Source{File: tree.Stat(name), Name: path.Base(name)}
		if !s.File.Exists() { // a link to nothing
			s.File = tree.Lstat(name)
		}
		if parts := split(name); parents && len(parts) > skipped {
			s.Name, s.Whole = path.Join(parts[skipped:]...), true
			for i := skipped + 1; i < len(parts); i++ {
				s.above = append(s.above, tree.Stat(path.Join(parts[:i]...)))
			}
		}
		found = append(found, s)
	}
	return found, tree.Stat("/").Err()
}

func split(name string) []string {
	return strings.FieldsFunc(path.Join("/", name), func(r rune) bool { return r == '/' })
}

type search struct {
	tree     *rootfs.Tree
	anyDepth bool
	visits   int
}

func (s *search) glob(pattern string) ([]string, error) {
	names := []string{"/"}
	for _, part := range split(pattern) {
		var matches []string
		for _, dir := range names {
			if err := s.match(dir, part, &matches); err != nil {
				return nil, err
			}
		}
		slices.Sort(matches)
		names = slices.Compact(matches)
	}
	return names, nil
}

// match adds what one part of a pattern matches in a directory.
func (s *search) match(dir, part string, matches *[]string) error {
	isAnyDepth := part == "**" && s.anyDepth
	if isAnyDepth {
		*matches = append(*matches, dir)
	}
	for name, child := range s.tree.Stat(dir).Children() {
		s.visits++
		if s.visits > maxVisits {
			return errors.New("it matches too many files")
		}
		isMatch, err := path.Match(part, name)
		if isAnyDepth && child.IsDir() {
			err = s.match(path.Join(dir, name), part, matches)
		} else if isMatch && !isAnyDepth {
			*matches = append(*matches, path.Join(dir, name))
		}
		if err != nil {
			return err
		}
	}
	return nil
}
