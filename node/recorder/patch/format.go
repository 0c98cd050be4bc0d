package patch

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/rogpeppe/go-internal/diff"
	"golang.org/x/sys/unix"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/guestpb"
)

const (
	typeFile    = "file"
	typeSymlink = "symlink"

	permissionBits = 0o7777
	// emptyBlob is git's name for an empty file, by which patch knows that one is added or removed.
	emptyBlob = "e69de29"
)

func typeOf(v *guestpb.Version) string {
	switch v.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return typeFile
	case unix.S_IFLNK:
		return typeSymlink
	case unix.S_IFDIR:
		return "directory"
	}
	return "other"
}

// gitMode returns one of the three modes that git has.
func gitMode(v *guestpb.Version) string {
	switch {
	case typeOf(v) == typeSymlink:
		return "120000"
	case v.Mode&unix.S_IXUSR != 0:
		return "100755"
	}
	return "100644"
}

// format sets the change's text, or says why it has none.
func (c *change) format(room int) {
	kind := typeOf(cmp.Or(c.after, c.before))
	if kind != typeFile && kind != typeSymlink {
		return
	}
	if !c.sameContents {
		c.omitted = cmp.Or(c.after.GetOmitted(), c.before.GetOmitted())
	}
	if guestpb.IsInGit(c.to) {
		c.omitted = api.OmittedInGit
	}
	switch {
	case c.omitted != "":
	case kind == typeSymlink && !c.sameContents && c.before != nil && c.after != nil:
		removal := &change{from: c.from, to: c.to, before: c.before}
		addition := &change{from: c.from, to: c.to, after: c.after}
		c.text = append(removal.section(), addition.section()...)
	default:
		c.text = c.section()
	}
	if len(c.text) > room {
		c.text = nil
		c.omitted = api.OmittedDiffFull
	}
}

// section returns nothing for a change that git cannot see, such as one of a file's owner.
func (c *change) section() []byte {
	var body bytes.Buffer
	switch {
	case c.before == nil:
		fmt.Fprintf(&body, "new file mode %s\n", gitMode(c.after))
	case c.after == nil:
		fmt.Fprintf(&body, "deleted file mode %s\n", gitMode(c.before))
	case gitMode(c.before) != gitMode(c.after):
		fmt.Fprintf(&body, "old mode %s\nnew mode %s\n", gitMode(c.before), gitMode(c.after))
	}
	if c.from != c.to {
		fmt.Fprintf(&body, "similarity index 100%%\nrename from %s\nrename to %s\n", quote(c.from), quote(c.to))
	}
	var hunks []byte
	if !c.sameContents {
		from, to := c.names()
		// Its first line is one of its own making, and git's takes that place.
		_, hunks, _ = bytes.Cut(diff.Diff(from, c.before.GetContents(), to, c.after.GetContents()), []byte("\n"))
	}
	switch {
	case len(hunks) > 0:
		body.Write(hunks)
	case c.before == nil:
		body.WriteString("index 0000000.." + emptyBlob + "\n")
	case c.after == nil:
		body.WriteString("index " + emptyBlob + "..0000000\n")
	case body.Len() == 0:
		return nil
	}
	return fmt.Appendf(nil, "diff --git %s %s\n%s", quote("a/"+c.from), quote("b/"+c.to), body.Bytes())
}

// names returns those of the two versions, as a diff writes them.
func (c *change) names() (from, to string) {
	from, to = "/dev/null", "/dev/null"
	if c.before != nil {
		from = quote("a/" + c.from)
	}
	if c.after != nil {
		to = quote("b/" + c.to)
	}
	return from, to
}

// quote writes a name as git reads it. strconv.Quote has escapes that git lacks.
func quote(name string) string {
	isOdd := func(r rune) bool { return r == utf8.RuneError || r == '"' || r == '\\' || !unicode.IsPrint(r) }
	if !strings.ContainsFunc(name, isOdd) && !strings.Contains(name, " ") {
		return name
	}
	quoted := []byte{'"'}
	for name != "" {
		r, size := utf8.DecodeRuneInString(name)
		for _, b := range []byte(name[:size]) {
			if isOdd(r) {
				quoted = fmt.Appendf(quoted, `\%03o`, b)
			} else {
				quoted = append(quoted, b)
			}
		}
		name = name[size:]
	}
	return string(append(quoted, '"'))
}
