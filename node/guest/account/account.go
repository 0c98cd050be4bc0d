// Package account knows the users of a sandbox.
package account

import (
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"skerry.dev/skerry/node/guest/trust"
)

// Default is the user of a request that names none.
const Default = "user"

const (
	defaultPath  = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	maxTableSize = 4 << 20
)

// A User is an entry of passwd, with the groups that it belongs to.
type User struct {
	Name, Home, Shell string
	UID, GID          uint32
	Groups            []uint32
}

// Environ returns the variables that each of the user's processes starts with.
func (u User) Environ() []string {
	return append(trust.Environ(),
		"PATH="+defaultPath,
		"HOME="+u.Home,
		"USER="+u.Name,
		"LOGNAME="+u.Name,
		"SHELL="+u.Shell,
		"LANG=C.UTF-8",
	)
}

// Resolve makes path absolute. Relative paths, "~" and "~/..." lie in the
// user's home.
func (u User) Resolve(path string) string {
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(u.Home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(u.Home, path)
}

// A Database answers from the files passwd and group. Unlike os/user it reads
// them again only when they change, since system calls are dear in a sandbox.
type Database struct {
	mu            sync.Mutex
	passwd, group table
}

// NewDatabase returns the database whose files are in dir, usually /etc.
func NewDatabase(dir string) *Database {
	return &Database{
		passwd: table{path: filepath.Join(dir, "passwd"), columns: 7},
		group:  table{path: filepath.Join(dir, "group"), columns: 4},
	}
}

// Lookup finds a user by name; the empty name means Default.
func (d *Database) Lookup(name string) (User, error) {
	if name == "" {
		name = Default
	}
	users, groups := d.load()
	for _, row := range users {
		uid, uidOK := parseID(row[2])
		gid, gidOK := parseID(row[3])
		if row[0] != name || !uidOK || !gidOK {
			continue
		}
		u := User{Name: name, UID: uid, GID: gid, Home: row[5], Shell: row[6], Groups: []uint32{gid}}
		for _, row := range groups {
			if id, ok := parseID(row[2]); ok && id != gid && slices.Contains(strings.Split(row[3], ","), name) {
				u.Groups = append(u.Groups, id)
			}
		}
		return u, nil
	}
	return User{}, fmt.Errorf("user %q does not exist in this sandbox; add it with useradd or name another", name)
}

// FromHeader finds the user that a request names in its Basic authorization.
// That chooses an identity and proves nothing: the node has checked the token.
func (d *Database) FromHeader(h http.Header) (User, error) {
	name, _, ok := (&http.Request{Header: h}).BasicAuth()
	if !ok && strings.HasPrefix(h.Get("Authorization"), "Basic ") {
		return User{}, fmt.Errorf("the Authorization header must hold %q in base64", "USER:")
	}
	return d.Lookup(name)
}

// Names turns IDs into names, as they were when it was made.
type Names struct{ users, groups [][]string }

// Names returns the present names of users and groups.
func (d *Database) Names() Names {
	users, groups := d.load()
	return Names{users, groups}
}

// User returns the name of uid, or else its number.
func (n Names) User(uid uint32) string { return nameOf(n.users, uid) }

// Group returns the name of gid, or else its number.
func (n Names) Group(gid uint32) string { return nameOf(n.groups, gid) }

func nameOf(rows [][]string, id uint32) string {
	number := strconv.FormatUint(uint64(id), 10)
	for _, row := range rows {
		if row[2] == number {
			return row[0]
		}
	}
	return number
}

func parseID(s string) (uint32, bool) {
	id, err := strconv.ParseUint(s, 10, 32)
	return uint32(id), err == nil
}

func (d *Database) load() (users, groups [][]string) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.passwd.load(), d.group.load()
}

// A table is a cached file of colon-separated rows.
type table struct {
	path    string
	columns int
	version fs.FileInfo // of the file that rows came from; nil before the first read
	rows    [][]string  // replaced, never modified
}

// load returns the rows. If the file has become unreadable they are the last
// good ones, which leaves a way to repair the sandbox.
func (t *table) load() [][]string {
	info, err := os.Stat(t.path)
	if err != nil || !info.Mode().IsRegular() || info.Size() > maxTableSize {
		return t.rows
	}
	if v := t.version; v != nil && os.SameFile(v, info) && v.Size() == info.Size() && v.ModTime().Equal(info.ModTime()) {
		return t.rows
	}
	text, err := os.ReadFile(t.path)
	if err != nil {
		return t.rows
	}
	t.version, t.rows = info, nil
	for line := range strings.SplitSeq(strings.ToValidUTF8(string(text), "?"), "\n") {
		if row := strings.Split(line, ":"); len(row) == t.columns {
			t.rows = append(t.rows, row)
		}
	}
	return t.rows
}
