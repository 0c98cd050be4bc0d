package account

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strconv"
	"strings"
)

const firstUID = 1000

var namePattern = regexp.MustCompile(`^[A-Za-z_][A-Za-z0-9_.-]{0,31}$`)

// A Root is a filesystem that a user can be added to. It may have no useradd.
type Root interface {
	Exists(name string) bool
	// Files returns the names in a directory.
	Files(dir string) []string
	// Read refuses all but a regular file of at most MaxTableSize.
	Read(name string) ([]byte, error)
	Write(name string, data []byte, mode, uid, gid uint32) error
	Mkdir(name string, uid, gid uint32) error
}

// Has reports whether there is a user of that name or number.
func Has(root Root, name string) bool {
	passwd := &textTable{root: root, path: "/etc/passwd"}
	return passwd.read(passwdColumns) == nil && (passwd.has(0, name) || passwd.has(2, name))
}

// Add makes a user with a group and a home, unless there is one of that name or number.
func Add(root Root, name string) error {
	passwd := &textTable{root: root, path: "/etc/passwd"}
	group := &textTable{root: root, path: "/etc/group"}
	if err := errors.Join(passwd.read(passwdColumns), group.read(groupColumns)); err != nil {
		return err
	}
	if Has(root, name) {
		return nil
	}
	id, numbered := parseID(name)
	switch {
	case numbered:
		name = Default + name
	case !namePattern.MatchString(name):
		return fmt.Errorf("%.40q cannot name a user", name)
	case name != "root":
		for id = firstUID; passwd.has(2, fmt.Sprint(id)) || group.has(2, fmt.Sprint(id)); {
			id++
		}
	}
	home := path.Join("/home", name)
	shell := "/bin/sh"
	if id == 0 {
		home = "/root"
	}
	if root.Exists("/bin/bash") {
		shell = "/bin/bash"
	}
	number := strconv.FormatUint(uint64(id), 10)
	err := passwd.add(0o644, name, "x", number, number, "", home, shell)
	if !group.has(2, number) && !group.has(0, name) {
		err = errors.Join(err, group.add(0o644, name, "x", number, ""))
	}
	// Without a row here, PAM takes the account to be locked, and sudo fails.
	if shadow := (&textTable{root: root, path: "/etc/shadow"}); root.Exists(shadow.path) && shadow.read(0) == nil {
		err = errors.Join(err, shadow.add(0o600, name, "*", "", "", "", "", "", "", ""))
	}
	return errors.Join(err, makeHome(root, home, id))
}

func makeHome(root Root, home string, id uint32) error {
	if root.Exists(home) {
		return nil
	}
	err := root.Mkdir(home, id, id)
	for _, name := range root.Files("/etc/skel") {
		if data, unread := root.Read(path.Join("/etc/skel", name)); unread == nil {
			err = errors.Join(err, root.Write(path.Join(home, name), data, 0o644, id, id))
		}
	}
	return err
}

type textTable struct {
	root Root
	path string
	text []byte
	rows [][]string
}

func (t *textTable) read(columns int) (err error) {
	if t.text, err = t.root.Read(t.path); errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	t.rows = parseRows(t.text, columns)
	return err
}

func (t *textTable) has(column int, value string) bool { return indexOf(t.rows, column, value) >= 0 }

func (t *textTable) add(mode uint32, row ...string) error {
	text := strings.TrimPrefix(strings.TrimSuffix(string(t.text), "\n")+"\n", "\n")
	return t.root.Write(t.path, []byte(text+strings.Join(row, ":")+"\n"), mode, 0, 0)
}
