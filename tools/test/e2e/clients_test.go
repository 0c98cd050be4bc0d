//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anishathalye/porcupine"

	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/region/membership/lease"
	skerry "skerry.dev/skerry/sdk/go"
)

// A subject is one durable sandbox of a soak. One client appends to its ledger, while
// another does all else.
type subject struct {
	*soak
	box
	words atomic.Int64

	mu      sync.Mutex
	history []porcupine.Operation
	// answers holds, for each word, when it was acknowledged.
	answers map[string]time.Time

	// What its timeout in hours, and its policy, may be: the last that was acknowledged, and any that failed since.
	hours, denied []string
	// told is when a call was last told of a rewind, or may have been and lost its answer.
	told time.Time
}

// persist repeats a call until it succeeds or is refused for good.
func (s *soak) persist(what string, call func(context.Context) error) (err error) {
	for deadline := time.Now().Add(2 * waitLimit); time.Now().Before(deadline); time.Sleep(200 * time.Millisecond) {
		if err = s.attempt(call); err == nil || skerry.StatusOf(err) == http.StatusNotFound {
			return err
		}
	}
	s.breach("%s never succeeded: %v", what, err)
	return err
}

func (s *soak) attempt(call func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), waitLimit)
	defer cancel()
	err := call(ctx)
	if ctx.Err() != nil {
		s.breach("a call hung: %v", err)
	}
	return err
}

// createUnder fails the soak if a create fails under a single fault.
func (s *soak) createUnder(opts options) (sandbox *skerry.Sandbox) {
	disruptions := s.disruptions.Load()
	err := s.attempt(func(ctx context.Context) (err error) {
		sandbox, err = s.client.Create(ctx, opts)
		return err
	})
	s.count("creates")
	if err != nil && disruptions%2 == 0 && s.disruptions.Load() == disruptions {
		s.breach("a create failed under a single fault: %v", err)
	}
	return sandbox
}

func (s *soak) useOrdinaries(dice *rand.Rand) {
	var kills sync.WaitGroup
	defer kills.Wait()
	for ; !s.ending.Load(); time.Sleep(time.Second) {
		opts := options{Template: api.TemplateBase, Location: choose(dice, seattle, paris, jakarta), Timeout: time.Minute}
		if sandbox := s.createUnder(opts); sandbox != nil {
			kills.Go(func() { _ = s.persist("a kill", sandbox.Kill) })
		}
	}
}

func (s *soak) useDurables(dice *rand.Rand) {
	for ; !s.ending.Load(); time.Sleep(200 * time.Millisecond) {
		sandbox := s.createUnder(options{
			Template: api.TemplateBase, Location: choose(dice, seattle, paris, jakarta), Timeout: time.Hour,
			Metadata: map[string]string{api.MetadataDurable: "3s"},
		})
		if sandbox != nil {
			u := &subject{
				soak:    s,
				box:     box{sandbox, s.world},
				answers: map[string]time.Time{},
				hours:   []string{"1"},
				denied:  []string{""},
			}
			u.live(dice)
		}
	}
}

func (u *subject) live(dice *rand.Rand) {
	defer u.end()
	// Until this is saved, a failover takes the canary away.
	err := u.persist("starting a canary", func(ctx context.Context) error {
		before := u.losses(ctx)
		code := fmt.Sprintf("if 'ledger' not in dir():\n ledger = ''\n exec(%q)", canary)
		if _, err := u.RunCode(ctx, code); err != nil {
			return err
		}
		if _, err := u.Checkpoint(ctx); err != nil || before < 0 || u.losses(ctx) != before {
			return fmt.Errorf("it may not be saved: %w", err)
		}
		return nil
	})
	if err != nil {
		u.breach("%s: %v", u.SandboxID, err)
		return
	}
	u.count("durable sandboxes")
	var appender sync.WaitGroup
	var done atomic.Bool
	appender.Go(func() {
		for ; !done.Load(); time.Sleep(300 * time.Millisecond) {
			_, _ = u.append()
		}
	})
	for steps := 10 + dice.IntN(30); steps > 0 && !u.ending.Load(); steps-- {
		time.Sleep(time.Duration(dice.IntN(2000)) * time.Millisecond)
		u.control(dice)
	}
	done.Store(true)
	appender.Wait()
	_ = u.persist("a last append to "+u.SandboxID, func(context.Context) error { _, err := u.append(); return err })
	_ = u.persist("a last look at "+u.SandboxID, u.look)
	if porcupine.CheckOperationsTimeout(ledgerModel, u.history, waitLimit) == porcupine.Illegal {
		u.breach("the ledger of %s has no explanation: %v", u.SandboxID, u.history)
	}
	if reports, _ := u.witness.of(u.SandboxID); reports == 0 {
		u.breach("the witness never heard %s", u.SandboxID)
	}
}

func (u *subject) record(in entry, began time.Time, out string) {
	op := porcupine.Operation{Input: in, Output: out, Call: int64(began.Sub(u.began)), Return: int64(time.Since(u.began))}
	if out == unanswered {
		op.Return = math.MaxInt64
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	u.history = append(u.history, op)
}

// append returns the ledger.
func (u *subject) append() (text string, err error) {
	word := fmt.Sprint(u.words.Add(1), " ")
	began := time.Now()
	var result skerry.Execution
	err = u.attempt(func(ctx context.Context) (err error) {
		result, err = u.RunCode(ctx, fmt.Sprintf("ledger += %q; ledger", word))
		return err
	})
	_, isRewind := skerry.RewoundTo(err)
	if isRewind || err != nil && skerry.StatusOf(err) == 0 {
		u.mu.Lock()
		u.told = time.Now()
		u.mu.Unlock()
	}
	text = strings.Trim(result.Value, "'")
	says := func(part string) bool { return err != nil && strings.Contains(err.Error(), part) }
	switch {
	case isRewind:
		u.count("rewinds that were told")
		return "", err // it was not passed on
	case says("it is paused"), says("refused"):
		return "", err // it was not passed on
	case says("was not found"), err == nil && result.Error != "":
		u.breach("%s is gone, or its state is: %v %s", u.SandboxID, err, result.Error)
		return "", err
	case err != nil:
		u.count("appends that failed")
		u.record(entry{word: word}, began, unanswered)
		return "", err
	}
	u.count("appends")
	u.record(entry{word: word}, began, text)
	u.explainLosses(word, text, began)
	return text, nil
}

// explainLosses checks that a word is missing only if the sandbox says that it has gone
// back to a checkpoint from before that.
func (u *subject) explainLosses(word, text string, began time.Time) {
	var oldest time.Time
	u.mu.Lock()
	for earlier, at := range u.answers {
		if at.Before(began) && !strings.Contains(" "+text, " "+earlier) {
			delete(u.answers, earlier)
			if oldest.IsZero() || at.Before(oldest) {
				oldest = at
			}
		}
	}
	u.answers[word] = time.Now()
	u.mu.Unlock()
	if oldest.IsZero() {
		return
	}
	u.count("times that work was lost")
	u.afterwards(func() { // the call that was told may return after this one
		if u.told.Before(oldest) {
			u.breach("%s has lost a call that was answered at %s, and no call was told",
				u.SandboxID, oldest.Format(time.StampMilli))
		}
	})
	var events []api.Event
	err := u.persist("reading events", func(ctx context.Context) (err error) {
		events, err = u.Events(ctx)
		return err
	})
	explains := func(e api.Event) bool {
		return e.Checkpoint != nil && e.Checkpoint.TakenAt.Before(oldest) && e.Time.After(oldest)
	}
	if err == nil && !slices.ContainsFunc(events, explains) {
		u.breach("%s has lost a call that was answered at %s, and its events do not say why: %+v",
			u.SandboxID, oldest.Format(time.StampMilli), events)
	}
}

// losses returns the time of the sandbox's latest return to a checkpoint, 0 for none, or -1 if it cannot be asked.
func (u *subject) losses(ctx context.Context) (latest int64) {
	events, err := u.Events(ctx)
	if err != nil {
		return -1
	}
	for _, event := range events {
		if event.Checkpoint != nil {
			latest = event.Time.UnixMilli()
		}
	}
	return latest
}

// saving makes a call after which nothing from before may be lost.
func (u *subject) saving(what string, call func(context.Context) error) {
	before := u.losses(context.Background())
	text, _ := u.append()
	began := time.Now()
	if u.attempt(call) != nil {
		return
	}
	u.count(what)
	if before >= 0 && u.losses(context.Background()) == before {
		u.record(entry{saved: text}, began, "")
	}
}

func (u *subject) control(dice *rand.Rand) {
	// set notes what a setting may be from now on.
	set := func(what string, possible *[]string, value string, call func(context.Context) error) {
		*possible = append(*possible, value)
		if u.attempt(call) == nil {
			*possible = []string{value}
			u.count(what)
		}
	}
	switch dice.IntN(9) {
	case 0, 1:
		u.saving("checkpoints", func(ctx context.Context) error { _, err := u.Checkpoint(ctx); return err })
	case 2:
		region := choose(dice, "sjc", "fra", "sin")
		u.saving("moves", func(ctx context.Context) error {
			now, err := u.client.Get(ctx, u.SandboxID)
			if err == nil {
				_, err = u.Migrate(ctx, region)
			}
			if err == nil && now.Region == region {
				return fmt.Errorf("it was in %s already", region)
			}
			return err
		})
	case 3:
		u.nap(dice)
	case 4, 5:
		hours := 1 + dice.IntN(1000)
		set("timeouts", &u.hours, fmt.Sprint(hours), func(ctx context.Context) error {
			return u.SetTimeout(ctx, time.Duration(hours)*time.Hour)
		})
	case 6:
		denied := fmt.Sprint("203.0.113.", dice.IntN(250))
		set("policies", &u.denied, denied, func(ctx context.Context) error {
			return u.SetNetwork(ctx, api.NetworkUpdate{Egress: api.Egress{DenyOut: []string{denied}}})
		})
	default:
		_ = u.attempt(u.look)
	}
}

// nap pauses the sandbox for a while, during which it has to stay paused.
func (u *subject) nap(dice *rand.Rand) {
	paused := false
	u.saving("pauses", func(ctx context.Context) error {
		_, err := u.Pause(ctx, skerry.PauseOptions{})
		paused = err == nil
		return err
	})
	time.Sleep(time.Duration(dice.IntN(4000)) * time.Millisecond)
	if now, err := u.client.Get(context.Background(), u.SandboxID); err == nil && paused && now.State != api.StatePaused {
		u.breach("%s was paused, and is %s", u.SandboxID, now.State)
	}
	// A pause that failed may still be finished, so it is made sure of first.
	_ = u.persist("a pause of "+u.SandboxID, func(ctx context.Context) error {
		if _, err := u.Pause(ctx, skerry.PauseOptions{}); skerry.StatusOf(err) != http.StatusConflict {
			return err
		}
		return nil
	})
	u.hours = []string{"1"}
	_ = u.persist("a resume of "+u.SandboxID, func(ctx context.Context) error {
		_, err := u.client.Connect(ctx, u.SandboxID, skerry.ConnectOptions{Timeout: time.Hour})
		return err
	})
}

// look checks that no acknowledged change has been undone.
func (u *subject) look(ctx context.Context) error {
	now, err := u.client.Get(ctx, u.SandboxID)
	if skerry.StatusOf(err) == http.StatusNotFound {
		u.breach("%v", err)
	}
	if err != nil {
		return err
	}
	hours := fmt.Sprint(math.Round(time.Until(now.EndAt).Hours()))
	denied := strings.TrimSuffix(strings.Join(now.Network.DenyOut, ""), "/32")
	hasSettings := slices.Contains(u.hours, hours) && slices.Contains(u.denied, denied)
	if now.State != api.StateRunning || !hasSettings || now.EnvdAccessToken != u.EnvdAccessToken {
		u.breach("%s is %s, ends in %s hours and denies %q; want one of %q and of %q",
			u.SandboxID, now.State, hours, denied, u.hours, u.denied)
	}
	return nil
}

// end kills the sandbox, and watches that it stays dead through the next faults.
func (u *subject) end() {
	_ = u.persist("the kill of "+u.SandboxID, u.Kill)
	killed := time.Now()
	u.afterwards(func() {
		if _, err := u.client.Get(context.Background(), u.SandboxID); skerry.StatusOf(err) != http.StatusNotFound {
			u.breach("%s was killed, and a get gives %v", u.SandboxID, err)
		} else if _, heard := u.witness.of(u.SandboxID); heard.Sub(killed) > lease.Wait {
			u.breach("%s still sent %s after it was killed", u.SandboxID, heard.Sub(killed))
		}
	})
}
