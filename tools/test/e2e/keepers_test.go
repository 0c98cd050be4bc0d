//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"time"

	"skerry.dev/skerry/proto/api"
	skerry "skerry.dev/skerry/sdk/go"
)

// A keeper is an ordinary sandbox of a soak that has been paused, and so must never be lost. It
// counts. Its count may fall only to that of its last pause, after a loss of power, and only
// once a call has been told.
type keeper struct {
	*soak
	box
	count, saved int
	// doubt says that a call has been told of a rewind, or that its answer was lost.
	doubt bool
	// powerCuts is how many there had been when the count was last seen whole.
	powerCuts int64
}

func (s *soak) useKeeper(dice *rand.Rand) {
	var sandbox *skerry.Sandbox
	for sandbox == nil && !s.ending.Load() {
		sandbox = s.createUnder(options{
			Template: api.TemplateBase,
			Location: choose(dice, seattle, paris, jakarta),
			Timeout:  24 * time.Hour,
		})
	}
	if sandbox == nil {
		return
	}
	k := &keeper{soak: s, box: box{sandbox, s.world}}
	defer func() { _ = s.persist("the kill of "+k.SandboxID, k.Kill) }()
	if err := s.persist("the first pause of "+k.SandboxID, k.pauseOnce); err != nil {
		return // a loss of power has come first
	}
	for ; !s.ending.Load(); time.Sleep(500 * time.Millisecond) {
		step := k.step
		if dice.IntN(20) == 0 {
			step = k.pauseOnce
		}
		if err := s.attempt(step); skerry.StatusOf(err) == http.StatusNotFound {
			s.breach("%s had been paused, and is gone: %v", k.SandboxID, err)
			return
		}
	}
}

func (k *keeper) pauseOnce(ctx context.Context) error {
	cuts := k.soak.powerCuts.Load()
	if err := k.step(ctx); err != nil {
		return err
	}
	_, err := k.Pause(ctx, skerry.PauseOptions{})
	if err == nil && cuts == k.soak.powerCuts.Load() && cuts%2 == 0 {
		k.saved = k.count
	}
	return err
}

func (k *keeper) step(ctx context.Context) error {
	if _, err := k.client.Connect(ctx, k.SandboxID, skerry.ConnectOptions{Timeout: 24 * time.Hour}); err != nil {
		return err
	}
	cuts := k.soak.powerCuts.Load()
	result, err := k.RunCode(ctx, "n = globals().get('n', 0) + 1; n")
	if _, told := skerry.RewoundTo(err); told {
		k.soak.count("rewinds of ordinary sandboxes")
	}
	if err != nil {
		k.doubt = true
		return err
	}
	count, _ := strconv.Atoi(result.Value)
	switch {
	case count <= k.saved:
		k.breach("%s counts %d, and was paused at %d", k.SandboxID, count, k.saved)
	case count <= k.count && !k.doubt:
		k.breach("%s went back from %d to %d, and did not say so", k.SandboxID, k.count, count)
	case count <= k.count && k.powerCuts == k.soak.powerCuts.Load() && k.powerCuts%2 == 0:
		k.breach("%s went back from %d to %d, though no node has lost power", k.SandboxID, k.count, count)
	}
	k.count = count
	k.doubt = false
	k.powerCuts = cuts
	return nil
}

// useVolume uploads files to a volume, all of which have to be there in the end.
func (s *soak) useVolume() {
	var v *skerry.Volume
	err := s.persist("making a volume", func(ctx context.Context) (err error) {
		v, err = s.client.CreateVolume(ctx, api.NewVolume{Name: fmt.Sprint("soak-", rand.Uint32()), Region: "sjc"})
		return err
	})
	if err != nil {
		return
	}
	var written []string
	for i := 0; !s.ending.Load(); i++ {
		path := fmt.Sprint("/", i)
		upload := func(ctx context.Context) error {
			_, err := v.Write(ctx, path, strings.NewReader(path))
			return err
		}
		if s.attempt(upload) == nil {
			written = append(written, path)
			s.count("uploads to a volume")
		}
		time.Sleep(time.Second)
	}
	for _, path := range written {
		err := s.persist("reading "+path, func(ctx context.Context) error { return wantOwnName(ctx, v, path) })
		if err != nil {
			s.breach("the volume has lost %s: %v", path, err)
			break
		}
	}
	_ = s.persist("deleting the volume", func(ctx context.Context) error { return s.client.DeleteVolume(ctx, v.VolumeID) })
}

func wantOwnName(ctx context.Context, v *skerry.Volume, path string) error {
	file, err := v.Open(ctx, path)
	if err != nil {
		return err
	}
	defer file.Close()
	text, err := io.ReadAll(file)
	if err == nil && string(text) != path {
		return fmt.Errorf("it holds %q", text)
	}
	return err
}
