package isolate

import (
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"skerry.dev/skerry/node/instance"
	"skerry.dev/skerry/node/isolate/state"
	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/proto/guestpb"
	"skerry.dev/skerry/proto/nodepb"
	"skerry.dev/skerry/proto/stored"
	"skerry.dev/skerry/proto/stored/storedtest"
)

func TestACopyKeepsItsEngineUnlessItHasOnlyFiles(t *testing.T) {
	source := claimed(t, newHost(t, t.TempDir(), "old"), "source")
	whole := save(t, source, instance.SaveOptions{})
	onlyFiles := save(t, source, instance.SaveOptions{SnapshotOptions: machine.SnapshotOptions{DiskOnly: true}})
	wantCell(t, source, "b", "ab")

	upgraded := newHost(t, t.TempDir(), "new", "old")
	clone := restore(t, upgraded, newPlace("clone"), whole)
	wantCell(t, clone, "c", "ac")
	equal(t, clone.image, "old")

	rebooted := newPlace("rebooted")
	rebooted.Reboot = true
	for _, in := range []*Instance{restore(t, upgraded, rebooted, whole), restore(t, upgraded, newPlace("x"), onlyFiles)} {
		wantCell(t, in, "d", "d")
		equal(t, note(t, in)+" "+in.image, "kept new")
	}

	_, err := newHost(t, t.TempDir(), "new").Restore(newPlace("clone"), whole)
	if err == nil || !strings.Contains(err.Error(), "lacks the image old") {
		t.Errorf("a node without the engine says %v", err)
	}
}

func TestTheNextAgentAdoptsOnlyWhatIsClaimed(t *testing.T) {
	dir := t.TempDir()
	first := newHost(t, dir, "image")
	kept := claimed(t, first, "kept")
	kept.Detach()
	halfExported := filepath.Join(kept.dir, "export")
	check(t, os.Mkdir(halfExported, 0o700))
	check(t, claimed(t, first, "paused").Disclaim())
	claimed(t, first, "killed").Destroy()
	first.Close()
	claimed(t, newHost(t, dir, "replaced"), "stranded")

	next := newHost(t, dir, "image")
	survivors, err := next.Recover()
	check(t, err)
	next.Close()
	equal(t, len(survivors), 2)
	for _, s := range survivors {
		if s.Claim.Place.SandboxId == "kept" {
			defer s.Instance.Detach()
			wantCell(t, s.Instance, "b", "ab")
		} else if s.Instance != nil || !strings.Contains(s.Cause, "the image replaced") {
			t.Errorf("%s has the cause %q", s.Claim.Place.SandboxId, s.Cause)
		}
	}
	folders, err := os.ReadDir(dir)
	check(t, err)
	equal(t, len(folders), 1)
	if _, err := os.Stat(halfExported); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("an export's work is left: %v", err)
	}
}

func TestAPausedIsolateAcknowledgesNothing(t *testing.T) {
	in := claimed(t, newHost(t, t.TempDir(), "image"), "box")
	pause := instance.SaveOptions{SnapshotOptions: machine.SnapshotOptions{Freeze: true}}
	upload := func(ctx context.Context) error {
		resp, err := send(ctx, in, http.MethodPost, "/files?path=note", strings.NewReader("late"))
		if err == nil {
			resp.Body.Close()
		}
		return err
	}
	save(t, in, pause)
	impatient, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := upload(impatient); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("an upload that the snapshot lacks has ended with %v", err)
	}
	if _, err := in.Save(t.Context(), t.TempDir(), instance.SaveOptions{}); err == nil {
		t.Error("it was saved again")
	}

	check(t, in.Unfreeze(t.Context()))
	check(t, upload(t.Context()))
	wantCell(t, in, "b", "ab")
}

func TestAnAnswerThatIsCutDoesNotEndCleanly(t *testing.T) {
	h := newHost(t, t.TempDir(), "image")
	for name, end := range map[string]func(*Instance, *http.Request){
		"its handler panics": func(*Instance, *http.Request) { panic("a fault") },
		"it is destroyed":    func(in *Instance, _ *http.Request) { in.Destroy() },
		"its agent stops": func(in *Instance, r *http.Request) {
			in.Detach()
			<-r.Context().Done()
		},
	} {
		for _, hasBegun := range []bool{false, true} {
			in, err := h.New(newPlace("box"))
			check(t, err)
			h.routes = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				_, _ = io.WriteString(w, "half") // the reader tells
				if hasBegun {
					w.(http.Flusher).Flush()
				}
				end(in, r)
			})
			resp, err := send(t.Context(), in, http.MethodGet, "/", nil)
			if err == nil {
				_, err = io.ReadAll(resp.Body)
				resp.Body.Close()
			}
			if err == nil {
				t.Errorf("%s, and its answer is whole", name)
			}
		}
	}
}

func TestAStalledUploadIsCut(t *testing.T) {
	h := newHost(t, t.TempDir(), "image")
	synctest.Test(t, func(t *testing.T) {
		in, err := h.allocate(newPlace("stalled").Spec(), "image") // with no worker, whose sockets would stop the clock
		check(t, err)
		in.attach(state.New(in.dir))
		silent, _ := io.Pipe()
		defer silent.Close()
		_, err = send(t.Context(), in, http.MethodPost, "/files?path=f", silent) //nolint:bodyclose // there is none
		if !errors.Is(err, context.Canceled) {
			t.Errorf("it ended with %v", err)
		}
	})
}

func TestAClientThatReadsNothingIsCut(t *testing.T) {
	h := newHost(t, t.TempDir(), "image")
	h.routes = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(time.Minute)) // the reader tells
		_, _ = w.Write(make([]byte, 2*maxBuffered))
	})
	synctest.Test(t, func(t *testing.T) {
		in, err := h.allocate(newPlace("stalled").Spec(), "image")
		check(t, err)
		resp, err := send(t.Context(), in, http.MethodPost, "/execute", nil)
		check(t, err)
		defer resp.Body.Close()
		time.Sleep(2 * time.Minute)
		if _, err := io.ReadAll(resp.Body); err == nil {
			t.Error("it was waited for")
		}
	})
}

func TestALargeAnswerArrivesWhole(t *testing.T) {
	in := claimed(t, newHost(t, t.TempDir(), "image"), "box")
	large := strings.Repeat("0123456789", 3*maxBuffered)
	call(t, in, http.MethodPost, "/files?path=note", large)
	if got := note(t, in); got != large {
		t.Errorf("got %d bytes of %d", len(got), len(large))
	}
}

// The fixture has a running isolate's folder, and a snapshot with its description as a manifest has it.
func TestFixtures(t *testing.T) {
	const spec = `spec {cpus: 1 memory_mb: 128 disk_mb: 256 isolate: "javascript"} images {root: "image"}`
	storedtest.Each(t, "isolate", nodepb.Format, func(t *testing.T, dir string) {
		running := filepath.Join(dir, "running")
		check(t, os.Mkdir(running, 0o700))
		in := claimed(t, newHost(t, running, "image"), "box")
		snapshot := save(t, in, instance.SaveOptions{
			Mark: &guestpb.MarkRequest{Name: "saved"}, Env: map[string]string{"A": "b"},
		})
		check(t, os.CopyFS(filepath.Join(dir, "snapshot"), os.DirFS(snapshot.Dir)))
		check(t, stored.Write(filepath.Join(dir, "description"), snapshot.Snapshot))
		wantCell(t, in, "b", "ab")
	}, func(t *testing.T, dir string) {
		h := newHost(t, filepath.Join(dir, "running"), "later", "image")
		survivors, err := h.Recover()
		check(t, err)
		equal(t, len(survivors), 1)
		adopted := survivors[0].Instance
		defer adopted.Detach()
		survivors[0].Claim.Place = nil
		storedtest.Holds(t, survivors[0].Claim, spec+` term: 5`)
		wantCell(t, adopted, "c", "abc")

		snapshot := &instance.Snapshot{Dir: filepath.Join(dir, "snapshot"), Snapshot: &nodepb.Snapshot{}}
		check(t, stored.Read(filepath.Join(dir, "description"), snapshot.Snapshot, nodepb.Format))
		storedtest.Holds(t, snapshot.Snapshot, spec+` mark: "saved" env {key: "A" value: "b"}`)
		clone := restore(t, h, newPlace("clone"), snapshot)
		wantCell(t, clone, "c", "ac")
		equal(t, note(t, clone)+note(t, adopted), "keptkept")
	})
}
