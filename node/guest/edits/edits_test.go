package edits

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"skerry.dev/skerry/node/recorder/mask"
	"skerry.dev/skerry/node/recorder/patch"
	"skerry.dev/skerry/tools/test/need"
)

const image = `mkdir -p etc usr/deep/er old/sub home; seq 100 >etc/conf; echo deep >usr/deep/er/file
	echo moved >old/sub/file; echo same >etc/same; echo gone >etc/gone; ln -s conf etc/link`

// A root is an overlay with a tracker, and copies of its image to which tools apply the diffs.
type root struct {
	*testing.T
	dir     string
	tracker *Tracker
	tools   map[string]string // the command that applies a diff, by the directory that it is run in
}

func newRoot(t *testing.T) *root {
	need.Root(t)
	r := &root{T: t, dir: t.TempDir()}
	r.tools = map[string]string{
		"git":   need.Program(t, "git") + " apply --whitespace=nowarn",
		"patch": need.Program(t, "patch") + " -fsp1",
	}
	if err := unix.Mount("tmpfs", r.dir, "tmpfs", 0, "size=100m"); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = unix.Unmount(r.dir, unix.MNT_DETACH) })
	r.run(".", "mkdir image upper work root; (cd image; "+image+`); cp -a image git; cp -a image patch
		sleep 0.02 # so that a copy has another ctime
		mount -t overlay -o lowerdir=image,upperdir=upper,workdir=work,redirect_dir=on overlay root`, nil)
	open := func(name string) int {
		f, err := os.Open(filepath.Join(r.dir, name))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { f.Close() })
		return int(f.Fd())
	}
	r.tracker = New(r.dir+"/root", open("root"), open("image"))
	r.tracker.readFor = time.Hour
	return r
}

func (r *root) run(dir, script string, stdin []byte) string {
	r.Helper()
	cmd := exec.CommandContext(r.Context(), "bash", "-ec", script)
	cmd.Dir = filepath.Join(r.dir, dir)
	cmd.Env = append(os.Environ(), "GIT_CEILING_DIRECTORIES="+r.dir, "GIT_CONFIG_GLOBAL=/dev/null")
	cmd.Stdin = bytes.NewReader(stdin)
	out, err := cmd.CombinedOutput()
	if err != nil {
		r.Fatalf("%s: %v\n%s\n%.2000s", script, err, out, stdin)
	}
	return string(out)
}

// step runs a script, and returns its patch with a summary of its files.
func (r *root) step(script string) (patch.Patch, string) {
	r.Helper()
	r.run("root", script, nil)
	var edits patch.Edits
	if err := r.tracker.Collect(r.Context(), edits.Add); err != nil {
		r.Fatal(err)
	}
	p := patch.New(&edits, new(mask.Set).Masker())
	var files []string
	for _, f := range p.Files {
		words := strings.Fields(fmt.Sprintln(f.Change, f.From, f.Path, f.Omitted))
		files = append(files, strings.Join(words, " "))
	}
	return p, strings.Join(files, ", ")
}

func TestDiffsReproduceTheFiles(t *testing.T) {
	r := newRoot(t)
	r.tracker.Start()
	const describe = `find . ! -type d -printf '%p %y %l\n' | sort; find . -type f -perm -u+x | sort
		find . -type f -print0 | sort -z | xargs -0 cksum`
	for _, step := range []struct{ script, want string }{
		{"true", ""},
		{"echo one >home/a; : >home/empty", "added /home/a, added /home/empty"},
		{"echo two >>home/a", "changed /home/a"},
		{"sed -i s/two/TWO/ home/a; sed -i s/50/fifty/ etc/conf", "changed /etc/conf, changed /home/a"},
		{"echo deeper >>usr/deep/er/file", "changed /usr/deep/er/file"},
		{"touch etc/same; echo same >etc/same; echo x >home/temp; rm home/temp", ""},
		{"touch -r home/a t; printf 'ONE\\nTWO\\n' 1<>home/a; touch -r t home/a; rm t", "changed /home/a"},
		{"rm etc/gone home/empty", "removed /etc/gone, removed /home/empty"},
		{"printf 'no end' >home/b; printf 'a\\r\\nb\\r\\n' >home/crlf", "added /home/b, added /home/crlf"},
		{"printf ' yet' >>home/b; printf 'c\\r\\n\\xe9\\r' >>home/crlf", "changed /home/b, changed /home/crlf"},
		{"chmod +x home/a; mv home/b home/c", "changed /home/a, renamed /home/b /home/c"},
		{"mv home/a home/d; chmod -x home/d", "renamed /home/a /home/d"},
		{"ln -sfn same etc/link; ln -s /no/where home/link", "changed /etc/link, added /home/link"},
		{"rm home/link; echo file >home/link", "removed /home/link, added /home/link"},
		{"mv old new", "added /new, added /new/sub, renamed /old/sub/file /new/sub/file, removed /old, removed /old/sub"},
		{"echo again >>new/sub/file", "changed /new/sub/file"},
		{"rm -r new/sub; mkdir new/sub; echo other >new/sub/file", "changed /new/sub/file"},
		{"mkdir new/two; echo two >new/two/file", "added /new/two, added /new/two/file"},
		{"mv new/sub x; mv new/two new/sub; mv x new/two", "changed /new/sub/file, changed /new/two/file"},
		{"echo 1 >>new/sub/file; echo 2 >>new/two/file", "changed /new/sub/file, changed /new/two/file"},
		{"ln home/c etc/hard", "added /etc/hard"},
		{"echo linked >>etc/hard", "changed /etc/hard, changed /home/c"},
		{": >home/d", "changed /home/d"},
		{"printf -- '-- a/x\\n++ b/x\\n\\\\ No\\n' >home/d", "changed /home/d"},
		{`echo 1 >"home/a b"; echo 3 >home/é`, "added /home/a b, added /home/é"},
		{`echo 2 >$'home/"\\\n\t\xff'`, `added /home/"\ ` + "\uFFFD"},
		{`mv "home/a b" "home/c d"; rm home/'"'*`, `removed /home/"\ ` + "\uFFFD, renamed /home/a b /home/c d"},
		{"rm -r usr", "removed /usr, removed /usr/deep, removed /usr/deep/er, removed /usr/deep/er/file"},
	} {
		p, got := r.step(step.script)
		if got != step.want || (len(p.Text) == 0) != (got == "") {
			t.Fatalf("%s\n got %s\nwant %s\n%s", step.script, got, step.want, p.Text)
		}
		if got == "" {
			continue
		}
		want := r.run("root", describe, nil)
		for dir, apply := range r.tools {
			if got := r.run(dir, apply+"; "+describe, p.Text); got != want {
				t.Fatalf("%s\n%s gave\n%s\nwant\n%s\nfrom\n%s", step.script, apply, got, want, p.Text)
			}
		}
	}
}

func TestFilesWithoutTextAreListed(t *testing.T) {
	r := newRoot(t)
	r.run("root", "echo before >home/early", nil)
	r.tracker.Start()
	p, got := r.step(`printf 'a\0b' >home/bin; seq 300000 >home/huge; mkdir home/.git; echo x >home/.git/HEAD
		mkfifo home/pipe; echo after >home/early; chmod 700 home`)
	want := "changed /home, added /home/.git, added /home/.git/HEAD in-git, added /home/bin binary, " +
		"changed /home/early, added /home/huge too-large, added /home/pipe"
	if got != want || !bytes.Contains(p.Text, []byte("-before\n+after\n")) || p.IsCut {
		t.Fatalf(" got %s\nwant %s\n%s", got, want, p.Text)
	}
	for dir, apply := range r.tools {
		r.run(dir, "echo before >home/early; "+apply+"; grep -q after home/early", p.Text)
	}
	for _, step := range []struct{ script, want string }{
		{`printf 'a\0b' >home/bin`, ""},
		{`printf 'a\0c' >home/bin; echo >>home/huge`, "changed /home/bin binary, changed /home/huge too-large"},
		{"mv home/bin home/huge etc", "renamed /home/bin /etc/bin, renamed /home/huge /etc/huge"},
		{"echo text >etc/bin; echo small >etc/huge", "changed /etc/bin binary, changed /etc/huge too-large"},
		{"echo more >>etc/bin", "changed /etc/bin"},
		{"chown 7 etc/bin", "changed /etc/bin"},
	} {
		if _, got := r.step(step.script); got != step.want {
			t.Errorf("%s\n got %s\nwant %s", step.script, got, step.want)
		}
	}
}

// The disk has 100 MiB, so the spool has 10.
func TestInstalledFilesLeaveRoomInTheSpool(t *testing.T) {
	r := newRoot(t)
	r.tracker.Start()
	p, _ := r.step(`mkdir -p a/node_modules z; echo 1 >z/mine
		for i in {10..29}; do seq $i 140000 >a/node_modules/$i; done`)
	if !p.IsCut || !bytes.Contains(p.Text, []byte("+++ b/z/mine\n")) {
		t.Errorf("cut %v, with %v", p.IsCut, p.Files)
	}
	_, got := r.step("echo 2 | tee -a z/mine a/node_modules/{10,29}")
	if want := "changed /a/node_modules/10, changed /a/node_modules/29 not-kept, changed /z/mine"; got != want {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}

func TestAPassThatIsOutOfTimeStillListsAll(t *testing.T) {
	r := newRoot(t)
	r.tracker.Start()
	r.tracker.readFor = 0
	p, got := r.step("echo 1 >home/a; echo 1 >>etc/conf; rm etc/gone")
	if want := "changed /etc/conf, removed /etc/gone diff-full, added /home/a diff-full"; got != want || !p.IsCut {
		t.Errorf(" got %s\nwant %s", got, want)
	}
}

func TestChangesWaitForACallerThatIsThere(t *testing.T) {
	r := newRoot(t)
	r.tracker.Start()
	r.run("root", "echo 1 >home/a", nil)
	left, leave := context.WithCancel(t.Context())
	leave()
	err := r.tracker.Collect(left, new(patch.Edits).Add)
	if _, got := r.step("true"); err == nil || got != "added /home/a" {
		t.Errorf("got %v, and then %s", err, got)
	}
}

func TestNothingIsMissedWhenEventsAreLost(t *testing.T) {
	r := newRoot(t)
	r.tracker.Start()
	r.step("echo 1 >home/a; echo 1 >home/b")
	r.run("root", "echo 2 >home/a; rm home/b; echo 3 >home/c", nil)
	r.tracker.events.take()
	r.tracker.events.mu.Lock()
	r.tracker.events.overflowed = true
	r.tracker.events.mu.Unlock()
	if _, got := r.step("true"); got != "changed /home/a, removed /home/b, added /home/c" {
		t.Errorf("got %s", got)
	}
}
