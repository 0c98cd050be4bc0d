// Package arrival fetches layers from the store while machines already run on them.
//
// A layer X.layer that is on its way has its full size, and lies beside X.arrived and X.wanted.
// Each of those has a byte for each block of the layer. The node sets one in X.arrived once
// the block is checked and written. A machine touches no block before that, and sets the
// byte in X.wanted of one that it waits for. Snapshots and machines have hard links to all three.
package arrival

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"skerry.dev/skerry/node/runtime/machine"
	"skerry.dev/skerry/node/store"
	"skerry.dev/skerry/proto/ids"
)

const unpinTimeout = 10 * time.Second

// Config describes a Fetcher.
type Config struct {
	Store *store.Store
	// Dir is the fetcher's own, on the filesystem of the snapshots. It outlasts the process,
	// and must not outlast the host's boot.
	Dir string
	// Whole is told of each layer that has arrived, before any machine can see that.
	Whole func(path string, id store.LayerID)
	// RetryFor is how long a read is repeated that has failed for another reason than damage.
	RetryFor time.Duration
	Logger   *slog.Logger
}

// A Fetcher is safe for concurrent use.
type Fetcher struct {
	cfg     Config
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	mu    sync.Mutex
	fills []*Fill
}

// Open goes on with the layers that an earlier process was fetching.
func Open(cfg Config) (*Fetcher, error) {
	if err := os.MkdirAll(cfg.Dir, 0o700); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(cfg.Dir)
	if err != nil {
		return nil, err
	}
	f := &Fetcher{cfg: cfg}
	f.ctx, f.stop = context.WithCancel(context.Background())
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, entry := range entries {
		dir := filepath.Join(cfg.Dir, entry.Name())
		fill, err := openFill(cfg.Store, dir)
		if err != nil {
			cfg.Logger.Warn("giving up on a layer that was being fetched", "error", err)
			f.remove(dir)
			continue
		}
		f.begin(fill)
	}
	return f, nil
}

// Close leaves the layers that have not arrived to the next process.
func (f *Fetcher) Close() {
	f.mu.Lock()
	f.stop()
	f.mu.Unlock()
	f.running.Wait()
}

// Start puts a layer of a snapshot in dir, and fetches it in the background.
func (f *Fetcher) Start(ctx context.Context, m store.Manifest, id store.LayerID, dir string) error {
	if joined, err := f.join(id, dir); joined {
		return err
	}
	layer, err := f.cfg.Store.PinLayer(ctx, m, id.Name)
	if err != nil {
		return err
	}
	own := filepath.Join(f.cfg.Dir, ids.Random())
	err = createFiles(own, layer)
	if err == nil {
		err = f.startIn(own, dir)
	}
	if err != nil {
		f.unpin(layer)
		f.remove(own)
	}
	return err
}

// join reports whether the layer was on its way already.
func (f *Fetcher) join(id store.LayerID, dir string) (bool, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fill := range f.fills {
		if fill.id == id {
			return true, fill.linkInto(dir)
		}
	}
	return false, nil
}

func (f *Fetcher) startIn(own, dir string) error {
	fill, err := openFill(f.cfg.Store, own)
	if err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	if err := errors.Join(f.ctx.Err(), fill.linkInto(dir)); err != nil {
		fill.close()
		return err
	}
	f.begin(fill)
	return nil
}

// begin is called with mu held.
func (f *Fetcher) begin(fill *Fill) {
	f.fills = append(f.fills, fill)
	f.running.Go(func() {
		defer fill.close()
		err := f.fetch(fill)
		if f.ctx.Err() == nil {
			f.finish(fill, err)
		}
	})
}

func (f *Fetcher) finish(fill *Fill, err error) {
	f.mu.Lock()
	f.fills = slices.DeleteFunc(f.fills, func(other *Fill) bool { return other == fill })
	f.mu.Unlock()
	switch {
	case err == nil:
		fill.removeSideFiles()
	case !errors.Is(err, errUnused):
		f.cfg.Logger.Error("fetching a layer; the sandboxes that need it are stopped", "layer", fill.id.Name, "error", err)
	}
	fill.err = err
	close(fill.done)
	f.unpin(fill.layer)
	f.remove(fill.dir)
}

// retireIfUnused reports whether no snapshot or machine has the layer. None can then get it.
func (f *Fetcher) retireIfUnused(fill *Fill) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if fill.isLinked() {
		return false
	}
	f.fills = slices.DeleteFunc(f.fills, func(other *Fill) bool { return other == fill })
	return true
}

func (f *Fetcher) unpin(layer *store.Layer) {
	ctx, cancel := context.WithTimeout(context.Background(), unpinTimeout)
	defer cancel()
	if err := layer.Unpin(ctx); err != nil {
		f.cfg.Logger.Warn("unpinning a layer; the store keeps it for a day", "error", err)
	}
}

func (f *Fetcher) remove(dir string) {
	if err := os.RemoveAll(dir); err != nil {
		f.cfg.Logger.Error("removing a layer's folder; the next start tries again", "error", err)
	}
}

// ErrIncomplete means that a folder has a layer which will never be whole.
var ErrIncomplete = errors.New("a layer could not be fetched from the store; the node's log says why")

// FillsIn returns the layers in a snapshot's or a machine's folder that are on their way.
func (f *Fetcher) FillsIn(dir string) (fills []*Fill, _ error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		if !strings.HasSuffix(entry.Name(), machine.ArrivedSuffix) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		if fill := f.find(path); fill != nil {
			fills = append(fills, fill)
			continue
		}
		isWhole, err := machine.HasArrived(path)
		if err != nil {
			return nil, err
		}
		if !isWhole {
			return nil, fmt.Errorf("%w (%s)", ErrIncomplete, entry.Name())
		}
	}
	return fills, nil
}

func (f *Fetcher) find(arrivedPath string) *Fill {
	info, err := os.Stat(arrivedPath)
	if err != nil {
		return nil
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, fill := range f.fills {
		if os.SameFile(info, fill.arrivedInfo) {
			return fill
		}
	}
	return nil
}

// Changing returns those of a folder's files that are yet to be written to or removed.
func Changing(names []string) (changing []string) {
	for _, name := range names {
		if stem, ok := strings.CutSuffix(name, machine.ArrivedSuffix); ok {
			changing = append(changing, stem+machine.LayerSuffix, name)
		}
		if strings.HasSuffix(name, machine.WantedSuffix) {
			changing = append(changing, name)
		}
	}
	return changing
}
