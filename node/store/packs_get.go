package store

import (
	"context"
	"errors"
	"os"
	"path/filepath"
)

func (s *Store) fetchPacked(ctx context.Context, m Manifest, dir string) (err error) {
	files := map[string]*os.File{}
	defer func() {
		for _, f := range files {
			err = errors.Join(err, f.Close())
		}
	}()
	for _, file := range m.Packed {
		f, err := os.OpenFile(filepath.Join(dir, file.Name), os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o400)
		if err != nil {
			return err
		}
		files[file.Name] = f
		if err := errors.Join(f.Chmod(0o444), f.Truncate(file.Size)); err != nil {
			return err
		}
	}
	return s.explain(s.readPieces(ctx, piecesOf(m.tenant, m.Packed...), func(p piece) chunkVisitor { return writerTo(files[p.file.Name]) }))
}

func writerTo(f *os.File) chunkVisitor {
	return func(data []byte, offset int64) error {
		_, err := f.WriteAt(data, offset)
		return err
	}
}
