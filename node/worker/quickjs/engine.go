// Package quickjs is the engine for JavaScript and TypeScript: QuickJS, as the npm package quickjs-wasi builds it for
// WebAssembly, on wazero.
//
// A context is one linear memory, less the stack at its start. All that a cell sees is in that memory, and comes from
// the folder runtime. This package is a host for it, as runtime/abi.d.ts describes. A memory may be hostile, so nothing
// that comes out of one is trusted.
package quickjs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"skerry.dev/skerry/node/worker/engine"
	"skerry.dev/skerry/node/worker/quickjs/dylink"
	"skerry.dev/skerry/node/worker/quickjs/typescript"
)

// Name changes with the package's files and with the ABI, but not with the runtime, which every memory has in it.
const Name = "quickjs-wasi-3.11.1/abi-1"

// Facts of this build of quickjs.wasm.
const (
	// stackBytes at the start of the memory are the stack, which grows down.
	stackBytes = 1 << 20
	// mainTableSize is that of the function table without extensions.
	mainTableSize = 533
)

// extensions are linked in this order.
var extensions = []struct {
	name    string
	library dylink.Library
}{
	{name: "url", library: dylink.Library{Addresses: []string{"errno"}}},
	{name: "encoding"},
	{name: "headers"},
	{name: "crypto", library: dylink.Library{FunctionPointers: []string{"mbedtls_hmac_drbg_random", "memset"}}},
	{name: "structured-clone"},
}

// A Layout is what a host has to know of a memory. runtime/abi.d.ts describes it.
type Layout struct {
	Engine         string      `json:"engine"`
	StackPointer   uint32      `json:"stackPointer"`
	RuntimePtr     uint32      `json:"runtimePtr"`
	ContextPtr     uint32      `json:"contextPtr"`
	RandomStatePtr uint32      `json:"randomStatePtr"`
	Extensions     []Extension `json:"extensions"`
}

// An Extension is the place of a shared library.
type Extension struct {
	Name       string `json:"name"`
	MemoryBase uint32 `json:"memoryBase"`
	TableBase  uint32 `json:"tableBase"`
	InitFn     string `json:"initFn"`
}

// Engine implements engine.Engine.
type Engine struct {
	runtime wazero.Runtime
	main    wazero.CompiledModule
	placed  []*dylink.Placed
	layout  Layout
	fresh   []byte
	// extensionsEnd is the address after the last data of an extension.
	extensionsEnd int
	typescript    *typescript.Compiler
}

// Open compiles quickjs.wasm and extensions/NAME.so in dir, and makes the fresh state.
func Open(dir string) (*Engine, error) {
	ctx := experimental.WithCompilationWorkers(context.Background(), runtime.GOMAXPROCS(0))
	// WithCloseOnContextDone would make every loop many times slower. QuickJS asks whether to stop by itself.
	config := wazero.NewRuntimeConfig().
		WithCoreFeatures(api.CoreFeaturesV2 | experimental.CoreFeaturesExtendedConst).
		WithCustomSections(true)
	e := &Engine{runtime: wazero.NewRuntimeWithConfig(ctx, config), typescript: typescript.NewCompiler()}
	if err := e.open(ctx, dir); err != nil {
		e.Close()
		return nil, fmt.Errorf("starting QuickJS: %w", err)
	}
	return e, nil
}

func (e *Engine) open(ctx context.Context, dir string) error {
	compile := func(name string) (wazero.CompiledModule, error) {
		wasm, err := os.ReadFile(filepath.Join(dir, name))
		if err != nil {
			return nil, err
		}
		return e.runtime.CompileModule(ctx, wasm)
	}
	var err error
	if e.main, err = compile("quickjs.wasm"); err != nil {
		return err
	}
	libraries := make([]dylink.Library, len(extensions))
	for i, extension := range extensions {
		libraries[i] = extension.library
		if libraries[i].Module, err = compile("extensions/" + extension.name + ".so"); err != nil {
			return err
		}
	}
	if err := errors.Join(defineEnv(ctx, e.runtime), defineWASI(ctx, e.runtime)); err != nil {
		return err
	}
	return e.makeFresh(libraries)
}

// Version implements engine.Engine.
func (e *Engine) Version() string { return Name }

// Fresh implements engine.Engine.
func (e *Engine) Fresh() []byte { return e.fresh }

// Layout is the same for every memory of this engine.
func (e *Engine) Layout() Layout { return e.layout }

// NewSlot implements engine.Engine.
func (e *Engine) NewSlot() (engine.Slot, error) { return &slot{engine: e}, nil }

// Close frees the compiled code. No slot may be in use.
func (e *Engine) Close() {
	e.typescript.Close()
	_ = e.runtime.Close(context.Background())
}

// leastStateBytes is what the extensions' data needs. A memory with another release's runtime may be smaller than
// the fresh one.
func (e *Engine) leastStateBytes() int { return e.extensionsEnd - stackBytes }
