// Package account knows the users of a sandbox.
package account

import (
	"cmp"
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
	"skerry.dev/skerry/proto/buildpb"
)

// Default is the user of a request that names none, unless the template has another.
const Default = "user"

// DefaultPath is where programs are looked for, unless the template says otherwise.
const DefaultPath = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

// MaxTableSize bounds the files passwd and group.
const MaxTableSize = 4 << 20

const passwdColumns, groupColumns = 7, 4

// A User is an entry of passwd, with the groups that it belongs to.
type User struct {
	Name, Home, Shell string
	UID, GID          uint32
	Groups            []uint32

	template *buildpb.Settings // may be nil
}

// Environ returns the variables that each of the user's processes starts with.
func (u User) Environ() []string {
	env := append(trust.Environ(),
		"PATH="+DefaultPath,
		"HOME="+u.Home,
		"USER="+u.Name,
		"LOGNAME="+u.Name,
		"SHELL="+u.Shell,
		"LANG=C.UTF-8",
	)
	for name, value := range u.template.GetEnv() {
		env = append(env, name+"="+value) // the last of a name counts
	}
	return env
}

// Resolve makes path absolute. Relative paths, "~" and "~/..." lie in the
// user's home. No path at all means the template's directory, if it has one.
func (u User) Resolve(path string) string {
	path = cmp.Or(path, u.template.GetWorkdir())
	if path == "~" || strings.HasPrefix(path, "~/") {
		return filepath.Join(u.Home, path[1:])
	}
	if filepath.IsAbs(path) {
		return filepath.Clean(path)
	}
	return filepath.Join(u.Home, path)
}

// A Database answers from the files passwd and group. Unlike os/user it reads
// them again only when they change, since system calls are slow in a sandbox.
type Database struct {
	template *buildpb.Settings // may be nil

	mu            sync.Mutex
	passwd, group table
}

// NewDatabase returns the database whose files are in dir, usually /etc. The
// template's settings are there too. A user may have damaged those, and then goes without.
func NewDatabase(dir string) *Database {
	text, _ := os.ReadFile(filepath.Join(dir, strings.TrimPrefix(buildpb.SettingsFile, "/etc")))
	var template *buildpb.Settings
	if text != nil {
		template, _ = buildpb.ParseSettings(text)
	}
	return &Database{
		template: template,
		passwd:   table{path: filepath.Join(dir, "passwd"), columns: passwdColumns},
		group:    table{path: filepath.Join(dir, "group"), columns: groupColumns},
	}
}

// Lookup finds a user by name or number. The empty name means the template's user.
func (d *Database) Lookup(name string) (User, error) {
	name = cmp.Or(name, d.template.GetUser(), Default)
	users, groups := d.load()
	for _, row := range users {
		uid, uidOK := parseID(row[2])
		gid, gidOK := parseID(row[3])
		isNamed := row[0] == name || row[2] == name
		if !isNamed || !uidOK || !gidOK {
			continue
		}
		u := User{Name: row[0], UID: uid, GID: gid, Home: row[5], Shell: row[6], Groups: []uint32{gid}, template: d.template}
		if group := d.template.GetGroup(); group != "" && name == cmp.Or(d.template.User, Default) {
			if gid, err := d.LookupGroup(group); err == nil { // as in Docker, it takes the place of all others
				u.GID, u.Groups = gid, []uint32{gid}
				return u, nil
			}
		}
		for _, row := range groups {
			if id, ok := parseID(row[2]); ok && id != gid && slices.Contains(strings.Split(row[3], ","), u.Name) {
				u.Groups = append(u.Groups, id)
			}
		}
		return u, nil
	}
	return User{}, fmt.Errorf("user %q does not exist in this sandbox; add it with useradd or name another", name)
}

// LookupGroup finds a group by its name. A number stands for itself.
func (d *Database) LookupGroup(name string) (uint32, error) {
	_, groups := d.load()
	if i := indexOf(groups, 0, name); i >= 0 {
		name = groups[i][2]
	}
	if gid, ok := parseID(name); ok {
		return gid, nil
	}
	return 0, fmt.Errorf("group %q does not exist in this sandbox", name)
}

// FromHeader finds the user that NameIn gives.
func (d *Database) FromHeader(h http.Header) (User, error) {
	name, err := NameIn(h)
	if err != nil {
		return User{}, err
	}
	return d.Lookup(name)
}

// NameIn returns the user that a request names in its Basic authorization, if any.
// That chooses an identity and proves nothing: the node has checked the token.
func NameIn(h http.Header) (string, error) {
	name, _, ok := (&http.Request{Header: h}).BasicAuth()
	if !ok && strings.HasPrefix(h.Get("Authorization"), "Basic ") {
		return "", fmt.Errorf("the Authorization header must hold %q in base64", "USER:")
	}
	return name, nil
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
	if i := indexOf(rows, 2, number); i >= 0 {
		return rows[i][0]
	}
	return number
}

func indexOf(rows [][]string, column int, value string) int {
	return slices.IndexFunc(rows, func(row []string) bool { return row[column] == value })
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
	if err != nil || !info.Mode().IsRegular() || info.Size() > MaxTableSize {
		return t.rows
	}
	if v := t.version; v != nil && os.SameFile(v, info) && v.Size() == info.Size() && v.ModTime().Equal(info.ModTime()) {
		return t.rows
	}
	text, err := os.ReadFile(t.path)
	if err != nil {
		return t.rows
	}
	t.version = info
	t.rows = parseRows(text, t.columns)
	return t.rows
}

func parseRows(text []byte, columns int) (rows [][]string) {
	for line := range strings.SplitSeq(strings.ToValidUTF8(string(text), "?"), "\n") {
		if row := strings.Split(line, ":"); len(row) == columns {
			rows = append(rows, row)
		}
	}
	return rows
}
