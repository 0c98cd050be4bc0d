package gitsync

import (
	"archive/tar"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
)

// Send gives a machine the objects that it lacks, and takes from it all others. It writes what it sends to
// count too, and reports whether anything has changed. The machine can then be saved, and sent a later Capture.
func (c Capture) Send(ctx context.Context, m Machine, count io.Writer) (changed bool, _ error) {
	j := &job{ctx: ctx}
	for _, p := range c.parts {
		key := keyOf(p.path)
		offer := j.inGuest(m, "offer", key)
		if slices.Contains(offer["manifest"], p.manifest) {
			continue
		}
		changed = true
		r := openRepository(j, filepath.Join(c.project.Root, p.path))
		upload := func(pack io.Reader) error {
			return m.Upload(ctx, path.Join(stagingDir, key+".pack"), io.TeeReader(pack, count))
		}
		// With --shallow, git looks at the files of every excluded commit, and not only of the new ones' parents.
		r.git.pipeTo(upload, join(p.revisions(r, offer), "\n"), "pack-objects", "-q", "--stdout", "--revs", "--thin",
			"--shallow", "--no-sparse", "--no-use-bitmap-index", "--delta-base-offset")
		j.inGuest(m, "receive", key, p.hash, p.manifest)
	}
	return changed, j.err
}

// revisions tell `git pack-objects` what a machine lacks, from its offer.
func (p part) revisions(r repository, offer map[string][]string) (lines []string) {
	for _, commit := range split(p.shallow, "\n") {
		lines = append(lines, "--shallow "+commit)
	}
	has := slices.DeleteFunc(offer["object"], func(id string) bool { return !objectID.MatchString(id) })
	if !slices.Contains(offer["shallow"], r.git.store("blob", p.shallow)) {
		// Its history ends elsewhere, so a commit there stands for its own files, and not for its ancestors.
		for i := range has {
			has[i] += "^{tree}"
		}
	}
	return slices.Concat(lines, []string{p.manifest}, p.tags, excluded(r.existing(has...)))
}

// CheckOut follows Send. It makes the working tree in Dir, and only now sends the ignored files that were asked for.
func (c Capture) CheckOut(ctx context.Context, m Machine, count io.Writer) error {
	j := &job{ctx: ctx}
	for _, p := range c.parts {
		j.inGuest(m, "check_out", keyOf(p.path), escape(p.path))
	}
	if len(c.included) > 0 && j.err == nil {
		from, to := io.Pipe()
		defer from.Close()
		go func() { to.CloseWithError(c.archiveIncluded(to)) }()
		j.fail(m.Upload(ctx, path.Join(stagingDir, "included.tar"), io.TeeReader(from, count)))
	}
	j.inGuest(m, "finish")
	return j.err
}

func (c Capture) archiveIncluded(out io.Writer) error {
	archive := tar.NewWriter(out)
	for _, name := range c.included {
		if err := archiveFile(archive, filepath.Join(c.project.Root, name), name); err != nil {
			return err
		}
	}
	return archive.Close()
}

func archiveFile(archive *tar.Writer, local, name string) error {
	info, err := os.Lstat(local)
	if err != nil {
		return err
	}
	header := &tar.Header{Name: name, Mode: int64(info.Mode().Perm()), ModTime: info.ModTime(), Format: tar.FormatGNU}
	if info.Mode()&fs.ModeSymlink != 0 {
		header.Typeflag = tar.TypeSymlink
		header.Linkname, err = os.Readlink(local)
		return errors.Join(err, archive.WriteHeader(header))
	}
	file, err := os.Open(local)
	if err != nil {
		return err
	}
	defer file.Close()
	header.Size = info.Size()
	if err := archive.WriteHeader(header); err != nil {
		return err
	}
	_, err = io.CopyN(archive, file, header.Size)
	return err
}
