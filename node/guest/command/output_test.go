package command

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"skerry.dev/skerry/proto/e2b/processpb"
)

func TestLogIsBoundedAndReadersMissNothing(t *testing.T) {
	for seed := range uint64(4) {
		log := newOutputLog()
		r := log.attach()
		var want, got [2][]byte
		go func() {
			rng, content := rand.New(rand.NewPCG(seed, 0)), rand.NewChaCha8([32]byte{byte(seed)})
			for range 4000 {
				from, data := source(rng.IntN(2)), make([]byte, 1+rng.IntN(maxChunkSize>>rng.IntN(16)))
				_, _ = content.Read(data)
				want[from] = append(want[from], data...)
				log.append(from, data)
			}
			log.finish(new(processpb.Event_End))
		}()
		for {
			if size, _ := log.usage(); size > maxLogSize+chunkOverhead {
				t.Fatalf("seed %d: the log has grown to %d bytes", seed, size)
			}
			c, result := r.next()
			if result != nil {
				break
			}
			if len(c.data) == 0 {
				<-r.ready
				continue
			}
			got[c.source] = append(got[c.source], c.data...)
			r.advance(c)
		}
		if !bytes.Equal(got[0], want[0]) || !bytes.Equal(got[1], want[1]) {
			t.Errorf("seed %d: the output differs", seed)
		}
	}
}

func TestCollectedOutputIsReplayed(t *testing.T) {
	log := newOutputLog()
	log.append(fromStdout, []byte("all"))
	log.finish(new(processpb.Event_End))
	r := log.attach()
	c, _ := r.next()
	r.advance(c)
	r.detach(true)
	if c, _ := log.attach().next(); string(c.data) != "all" {
		t.Errorf("a second reader gets %q", c.data)
	}
}

func TestOrdinaryCommandsDoNotEvictForgottenOnes(t *testing.T) {
	var r registry
	finish := func(pid uint32, collected bool, size int) {
		log := newOutputLog()
		for ; size > 0; size -= maxChunkSize {
			log.append(fromStdout, make([]byte, maxChunkSize))
		}
		log.attach().detach(collected)
		r.retire(&command{record: record{pid: pid, log: log}})
		r.trim()
	}
	known := func(pid uint32) bool {
		_, err := r.find(&processpb.Selector{By: &processpb.Selector_Pid{Pid: pid}})
		return err == nil
	}

	finish(1, false, maxLogSize)
	for pid := range uint32(2 * maxFinished) {
		finish(100+pid, true, 0)
	}
	if !known(1) || known(100) || len(r.finished) != maxFinished+1 {
		t.Errorf("forgotten kept: %v; oldest ordinary kept: %v; %d in all", known(1), known(100), len(r.finished))
	}
	for pid := range uint32(maxUncollectedSize/maxLogSize + 1) {
		finish(2+pid, false, maxLogSize)
	}
	if known(1) {
		t.Error("forgotten commands have outgrown their limit")
	}
}
