package build

import (
	"context"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/proto/buildpb"
	"skerry.dev/skerry/proto/directorypb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored/storedtest"
)

// A testQueue has one slot, and builds that run until they are let go or cancelled.
type testQueue struct {
	*queue
	t       *testing.T
	started chan string
	letGo   chan struct{}
}

func openTestQueue(t *testing.T, dir string) testQueue {
	q := testQueue{t: t, started: make(chan string, 16), letGo: make(chan struct{})}
	builder := &Builder{ctx: t.Context()}
	var err error
	q.queue, err = openQueue(queueConfig{
		dir:       dir,
		slots:     1,
		blobs:     openTestBlobs(t, t.TempDir()),
		logs:      logs{t.TempDir()},
		logger:    slog.Default(),
		newBuild:  builder.newBuild,
		isCurrent: func(j *build, _ context.Context) bool { return j.recipe.Image != "moved" },
		run: func(j *build) {
			q.started <- j.id
			j.log.note(levelInfo, "running")
			select {
			case <-q.letGo:
			case <-j.ctx.Done():
				j.outcome.Failure = context.Cause(j.ctx).Error()
			}
		},
	})
	storedtest.Check(t, err)
	t.Cleanup(q.close)
	return q
}

func recipeOf(command string) *buildpb.Recipe {
	step := &buildpb.Step{Type: buildpb.StepRun, Args: []string{command}}
	return &buildpb.Recipe{Tenant: "t", Context: []byte{1}, Steps: []*buildpb.Step{step}}
}

func (q testQueue) want(id string, recipe *buildpb.Recipe, queued bool, joins string) {
	q.t.Helper()
	accepted, err := q.accept(q.t.Context(), id, recipe)
	if err != nil || accepted.Queued != queued || accepted.Joins != joins {
		q.t.Fatalf("%s: got %v, %v; want queued %t, joins %q", id, accepted, err, queued, joins)
	}
}

func (q testQueue) ask(id string, cancel bool) *nodepb.Reply {
	built := &nodepb.Built{Tenant: "t", Template: &directorypb.Template{Id: id}}
	return q.run(&nodepb.RunBuild{Built: built, Cancel: cancel})
}

func (q testQueue) keptLog(id string) (text string) {
	lines, err := q.cfg.logs.read(id)
	storedtest.Check(q.t, err)
	for _, line := range lines {
		text += line.Text + "\n"
	}
	return text
}

func TestIdenticalBuildsShareOneRunThatOutlastsTheFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := openTestQueue(t, t.TempDir())
		q.want("a", recipeOf("make"), false, "")
		q.ask("a", false)
		q.want("b", recipeOf("make"), false, "a")
		q.want("c", recipeOf("make"), false, "a")
		q.want("b", recipeOf("make"), false, "a")
		q.ask("a", true)
		if reply := q.ask("b", false); reply.Outcome != nodepb.Outcome_OUTCOME_STARTING {
			t.Fatal(reply)
		}
		close(q.letGo)
		for _, id := range []string{"b", "c"} {
			if reply := q.ask(id, false); reply.Build == nil || reply.Build.Failure != "" || q.keptLog(id) != "running\n" {
				t.Errorf("%s: %v, %q", id, reply, q.keptLog(id))
			}
		}
		if len(q.started) != 1 || !strings.Contains(q.keptLog("a"), "cancelled") {
			t.Errorf("%d runs, and the log %q", len(q.started), q.keptLog("a"))
		}
		q.want("later", recipeOf("make"), false, "")
	})
}

func TestWhatKeepsBuildsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := openTestQueue(t, t.TempDir())
		edits := map[string]func(*buildpb.Recipe){
			"tenant":   func(r *buildpb.Recipe) { r.Tenant = "other" },
			"password": func(r *buildpb.Recipe) { r.Password = "guess" },
			"size":     func(r *buildpb.Recipe) { r.Context = []byte{2} },
		}
		q.want("a", recipeOf("make"), false, "")
		for id, edit := range edits {
			recipe := recipeOf("make")
			edit(recipe)
			q.want(id, recipe, true, "")
		}

		moved := recipeOf("make")
		moved.Image = "moved"
		q.want("old", moved, true, "")
		q.want("new", moved, true, "")

		fresh := recipeOf("make")
		fresh.Steps[0].Force = true
		q.want("fresh", fresh, true, "")
		q.want("before", fresh, true, "fresh")
		q.ask("fresh", false)
		q.want("after", fresh, true, "")
	})
}

func TestABuildEndsWhenNobodyWantsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q := openTestQueue(t, t.TempDir())
		q.want("running", recipeOf("1"), false, "")
		q.want("queued", recipeOf("2"), true, "")
		q.ask("running", false)
		time.Sleep(2 * unaskedFor)
		q.running.Wait()
		if q.length() != 1 || q.logOf("queued") == nil {
			t.Errorf("%d jobs are left, and only the queued one should be", q.length())
		}
		time.Sleep(nodepb.MaxQueued)
		if left, _ := os.ReadDir(q.cfg.dir); q.length() != 0 || len(left) != 0 {
			t.Errorf("%d jobs and %d recipes are left", q.length(), len(left))
		}
	})
}

func TestQueuedBuildsOutlastARestartUnlessTheyHaveAPassword(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		q := openTestQueue(t, dir)
		private := recipeOf("3")
		private.Username, private.Password = "me", "secret"
		q.want("running", recipeOf("1"), false, "")
		q.want("first", recipeOf("2"), true, "")
		q.want("second", recipeOf("2"), true, "first")
		q.want("private", private, true, "")
		q.ask("first", true)
		q.close()

		q = openTestQueue(t, dir)
		close(q.letGo)
		for id, survives := range map[string]bool{"running": false, "first": false, "second": true, "private": false} {
			if reply := q.ask(id, false); (reply.Build != nil) != survives {
				t.Errorf("%s: %v", id, reply)
			}
		}
		if id := <-q.started; id != "first" {
			t.Errorf("the job is called %s, and the directory has its image under another name", id)
		}
	})
}

func TestAQueuedBuildKeepsItsUploads(t *testing.T) {
	q := openTestQueue(t, t.TempDir())
	putText(t, q.cfg.blobs, uploadKey("t", "hash"), "files")
	recipe := recipeOf("1")
	recipe.Archive = "hash"
	q.want("a", recipe, false, "")
	if q.cfg.blobs.evictUsedBefore(time.Now()) {
		t.Error("they were evicted")
	}
	q.ask("a", true)
	if !q.cfg.blobs.evictUsedBefore(time.Now()) {
		t.Error("they are held for good")
	}
}

func TestQueueFixtures(t *testing.T) {
	const contents = `joins: "b0" recipe {tenant: "t" image: "python:3" context: "c" steps {type: "RUN" args: "make"}}`
	storedtest.Each(t, "build-queue", buildpb.Format, func(t *testing.T, dir string) {
		queued := storedtest.Parse[buildpb.Queued](t, contents)
		storedtest.Check(t, recipes{dir}.keep("b1", queued.Joins, queued.Recipe))
	}, func(t *testing.T, dir string) {
		found := map[string]*buildpb.Queued{}
		read := func() error { return recipes{dir}.each(func(id string, q *buildpb.Queued) { found[id] = q }) }
		storedtest.Check(t, read())
		storedtest.Holds(t, found["b1"], contents)

		storedtest.Edit(t, filepath.Join(dir, "b1"), storedtest.LaterMessage)
		storedtest.Refused(t, dir, "b1", read)
	})
}

func putText(t *testing.T, b *blobs, key, text string) (id string) {
	made, err := b.put(t.Context(), key, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
	storedtest.Check(t, err)
	made.Close()
	return made.id
}
