package build

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/moby/buildkit/frontend/dockerfile/instructions"

	"skerry.dev/skerry/node/build/copier"
	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/dockerfile"
)

// A reading keeps open what the sources of one instruction are read from.
type reading struct {
	job     *build
	docker  *dockerBuild
	uploads map[string]*rootfs.Tree // by hash
	opened  []*blob
}

func (d *dockerBuild) newReading() *reading {
	return &reading{job: d.job, docker: d, uploads: map[string]*rootfs.Tree{}}
}

func (r *reading) close() {
	for _, b := range r.opened {
		b.Close()
	}
}

// treeOf returns the files of a stage or an image, or without from, a part of the context with source in it.
func (r *reading) treeOf(from, source string) (*rootfs.Tree, error) {
	if from != "" {
		s, err := r.docker.loadFrom(from)
		if err != nil {
			return nil, err
		}
		return s.image.Tree, nil
	}
	hash := cmp.Or(r.docker.spec.Files[dockerfile.CleanSource(source)], r.docker.spec.Files[dockerfile.WholeContext])
	if hash == "" {
		return nil, fmt.Errorf("%.200s has not been sent; if it is in the context, build with --whole-context", source)
	}
	if tree := r.uploads[hash]; tree != nil {
		return tree, nil
	}
	upload, err := r.job.upload(hash)
	if err != nil {
		return nil, err
	}
	r.opened = append(r.opened, upload)
	tree := rootfs.New()
	if err := tree.Apply(r.job.ctx, upload.SectionReader); err != nil {
		return nil, fmt.Errorf("the upload of %.200s: %w", source, err)
	}
	r.uploads[hash] = tree
	bytes := 0
	for _, tree := range r.uploads {
		bytes += tree.IndexBytes()
	}
	if bytes > maxIndexBytes {
		return nil, errors.New("its sources have too many files together: the limit is about four million")
	}
	return tree, nil
}

func (r *reading) find(from, source string, parents bool) ([]copier.Source, error) {
	tree, err := r.treeOf(from, source)
	if err != nil {
		return nil, err
	}
	found, err := copier.Find(tree, source, parents)
	if err != nil {
		return nil, fmt.Errorf("in %.100s, %w", cmp.Or(from, "the context"), err)
	}
	return found, nil
}

func (d *dockerBuild) copyFiles(s *dockerStage, command *instructions.CopyCommand, shown string) error {
	r := d.newReading()
	defer r.close()
	c := &copier.Copy{Mode: command.Chmod, Exclude: command.ExcludePatterns}
	for _, source := range command.SourcePaths {
		found, err := r.find(command.From, source, command.Parents)
		if err != nil {
			return err
		}
		c.Sources = append(c.Sources, found...)
	}
	return d.applyCopy(s, c, command.SourcesAndDest, command.Chown, shown)
}

func (d *dockerBuild) addFiles(s *dockerStage, command *instructions.AddCommand, shown string) error {
	r := d.newReading()
	defer r.close()
	c := &copier.Copy{Mode: command.Chmod, Exclude: command.ExcludePatterns}
	for _, source := range command.SourcePaths {
		found, err := r.findForAdd(source, command.Checksum)
		if err != nil {
			return err
		}
		for _, one := range found {
			one.Unpack = *cmp.Or(command.Unpack, new(!dockerfile.IsURL(source)))
			c.Sources = append(c.Sources, one)
		}
	}
	return d.applyCopy(s, c, command.SourcesAndDest, command.Chown, hidePasswords(shown))
}

func (r *reading) findForAdd(source, checksum string) ([]copier.Source, error) {
	switch {
	case dockerfile.IsRepository(source):
		return nil, errors.New("it does not clone a repository; use `RUN git clone`, or the URL of an archive")
	case dockerfile.IsURL(source):
		return r.download(source, checksum)
	case checksum != "":
		return nil, errors.New("--checksum is only for a URL")
	}
	return r.find("", source, false)
}

// applyCopy adds the here-documents to the sources that c has.
func (d *dockerBuild) applyCopy(
	s *dockerStage, c *copier.Copy, places instructions.SourcesAndDest, chown, shown string,
) (err error) {
	for _, document := range places.SourceContents {
		data := io.NewSectionReader(strings.NewReader(document.Data), 0, int64(len(document.Data)))
		c.Sources = append(c.Sources, copier.Source{File: rootfs.NewFile(data, 0o644, time.Now()), Name: document.Path})
	}
	if chown != "" {
		if c.Owner, err = s.ownerOf(chown); err != nil {
			return fmt.Errorf("--chown=%.80s: %w", chown, err)
		}
	}
	c.To, c.Destination = s.image.Tree, s.absolute(places.DestPath)
	// By contents, so that later steps stay cached if another stage makes the same files again.
	contents, err := c.Digest(d.job.ctx)
	if err != nil {
		return err
	}
	_, err = d.job.change(shown, []string{"copy", contents}, func(w io.Writer) error { return c.Write(d.job.ctx, w) })
	return err
}

// ownerOf reads the value of --chown, where a number alone stands for the group too.
func (s *dockerStage) ownerOf(text string) (*copier.Owner, error) {
	name, group, _ := strings.Cut(text, ":")
	if isNumber(name) {
		group = cmp.Or(group, name)
	}
	find := s.findUser
	if name == account.Default { // every template will have it
		find = s.makeUser
	}
	found, err := find(cmp.Or(name, "0"), group)
	if err != nil {
		return nil, err
	}
	return &copier.Owner{UID: found.Uid, GID: found.Gid}, nil
}
