package build

import (
	"bytes"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/sys/user"

	"skerry.dev/skerry/node/guest/account"
	"skerry.dev/skerry/node/rootfs"
	"skerry.dev/skerry/proto/buildpb"
)

// A stage is an image under construction, with the settings that go with its files.
type stage struct {
	image *image
	// lineage names the image's files, for the cache.
	lineage  string
	settings *buildpb.Settings
	// config is that of the container image which the stage started from, if it did.
	config v1.Config
}

func newStage(m *image) *stage {
	return &stage{image: m, settings: &buildpb.Settings{Format: buildpb.Format, Env: map[string]string{}}}
}

// noteChange is for a change of the files that no layer records.
func (s *stage) noteChange(what ...string) { s.lineage = digest(s.lineage, digest(what...)) }

func digest(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", parts)))
}

// useImageDefaults takes the user and the directory that the container image names.
func (s *stage) useImageDefaults() {
	s.setUser(s.config.User)
	if dir := path.Join("/", s.config.WorkingDir); dir != "/" { // BuildKit writes that for an image that names none
		s.settings.Workdir = dir
	}
}

// setUser takes USER or USER:GROUP.
func (s *stage) setUser(text string) {
	s.settings.User, s.settings.Group, _ = strings.Cut(text, ":")
	if isNumber(s.settings.User) && s.settings.Group == "" && !account.Has(treeRoot{s.image.Tree}, s.settings.User) {
		s.settings.Group = "0" // as in Docker
	}
}

func isNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 31)
	return err == nil
}

// findUser goes by Docker's rules, under which a number needs no entry. group may be empty.
func (s *stage) findUser(name, group string) (*user.ExecUser, error) {
	passwd, errPasswd := s.readTable("/etc/passwd")
	groups, errGroups := s.readTable("/etc/group")
	if err := errors.Join(errPasswd, errGroups); err != nil {
		return nil, err
	}
	if name == "root" && !account.Has(treeRoot{s.image.Tree}, name) {
		name = "0"
	}
	if group == "root" && groups.Len() == 0 {
		group = "0"
	}
	return user.GetExecUser(name+":"+group, &user.ExecUser{Home: "/"}, passwd, groups)
}

// readTable takes a missing file for an empty one.
func (s *stage) readTable(name string) (*bytes.Reader, error) {
	text, err := s.image.Tree.ReadFile(name, account.MaxTableSize)
	if errors.Is(err, fs.ErrNotExist) {
		err = nil
	}
	return bytes.NewReader(text), err
}

// makeUser is findUser, for a user who is added if need be.
func (s *stage) makeUser(name, group string) (*user.ExecUser, error) {
	if root := (treeRoot{s.image.Tree}); !account.Has(root, name) {
		s.noteChange("user", name)
		if err := account.Add(root, name); err != nil {
			return nil, err
		}
	}
	return s.findUser(name, group)
}

// makeDirectory gives the directories that it has to make to an owner.
func (s *stage) makeDirectory(dir string, owner *user.ExecUser) error {
	tree := s.image.Tree
	switch {
	case tree.Exists(dir + "/"):
		return nil
	case tree.Exists(dir):
		return fmt.Errorf("%.200s is not a directory", dir)
	}
	if err := s.makeDirectory(path.Dir(dir), owner); err != nil {
		return err
	}
	s.noteChange("directory", dir, strconv.Itoa(owner.Uid), strconv.Itoa(owner.Gid))
	return tree.Mkdir(dir, rootfs.Attributes{Permissions: 0o755, UID: uint32(owner.Uid), GID: uint32(owner.Gid)})
}
