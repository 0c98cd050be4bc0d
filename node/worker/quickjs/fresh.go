package quickjs

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"skerry.dev/skerry/node/worker/quickjs/dylink"
)

// makeFresh places the extensions and starts the runtime. Every process gets the same memory.
func (e *Engine) makeFresh(libraries []dylink.Library) error {
	kernel, library, err := e.compileRuntime()
	if err != nil {
		return err
	}
	in, err := e.startQuickJS()
	if err != nil {
		return err
	}
	defer in.close()
	return catch(func() {
		e.layout = Layout{Engine: Name, StackPointer: stackBytes}
		e.layout.RuntimePtr = in.call("qjs_get_runtime_ptr")
		e.layout.ContextPtr = in.call("qjs_get_context_ptr")
		e.layout.RandomStatePtr = findRandomState(in, e.layout.ContextPtr)
		tableSize := uint32(mainTableSize)
		for i, each := range libraries {
			tableSize = e.addExtension(in, extensions[i].name, each, tableSize)
		}
		e.startRuntime(in, kernel, library)
		in.call("qjs_set_module_loader", 1)
		in.call("qjs_set_promise_rejection_handler", 1)
		e.rehearse(in)
		e.packHeap(in)
		e.fresh = slices.Clone(in.memory.bytes[stackBytes:])
	})
}

// startQuickJS returns a repeatable instance with no extensions.
func (e *Engine) startQuickJS() (*instance, error) {
	in, err := newInstance(e.runtime, e.main, newMemory())
	if err != nil {
		return nil, err
	}
	in.repeatable = true
	err = catch(func() {
		in.call("_initialize")
		if in.call("qjs_init") != 0 {
			fail(errors.New("qjs_init has failed"))
		}
	})
	if err != nil {
		in.close()
		return nil, err
	}
	return in, nil
}

// compileRuntime returns bytecode. It has an instance of its own, so that neither the source nor the parser's garbage
// gets into the fresh memory.
func (e *Engine) compileRuntime() (kernel, library []byte, err error) {
	in, err := e.startQuickJS()
	if err != nil {
		return nil, nil, err
	}
	defer in.close()
	compile := func(half string) []byte {
		const stripSource = 1 << 4
		script, err := bundle(half)
		check(err)
		size := in.alloc(make([]byte, 4))
		code := in.call("qjs_compile", in.allocString(script), uint32(len(script)), in.allocString("skerry:"+half),
			0, stripSource, size)
		if code == 0 {
			failWithException(in)
		}
		return slices.Clone(in.read(code, in.readUint32(size)))
	}
	err = catch(func() { kernel, library = compile("kernel"), compile("library") })
	return kernel, library, err
}

// findRandomState looks for the 64 bits of a context that Math.random changes. QuickJS has no call to seed it.
func findRandomState(in *instance, context uint32) uint32 {
	const searched = 1024
	const script = "Math.random()"
	source, name := in.allocString(script), in.allocString("")
	before := slices.Clone(in.read(context, searched))
	in.free(must(in, value(in.call("qjs_eval", source, uint32(len(script)), name, 0))))
	in.call("wasm_free", source)
	in.call("wasm_free", name)
	after := in.read(context, searched)
	changed := func(at int) bool { return !bytes.Equal(before[at:at+4], after[at:at+4]) }
	for at := 0; at < searched; at += 8 {
		if changed(at) && changed(at+4) {
			return context + uint32(at)
		}
	}
	fail(errors.New("the state of Math.random is not where it was"))
	return 0
}

// addExtension returns the new size of the function table.
func (e *Engine) addExtension(in *instance, name string, library dylink.Library, tableBase uint32) uint32 {
	size, _, err := library.Sizes()
	check(err)
	memoryBase := in.call("malloc", size)
	clear(in.read(memoryBase, size))
	placed, err := dylink.Place(in.ctx, e.runtime, e.main, library, memoryBase, tableBase)
	check(err)
	module, err := in.link(placed)
	check(err)
	_, err = module.ExportedFunction("__wasm_apply_data_relocs").Call(in.ctx)
	check(err)
	initName := "qjs_ext_" + strings.ReplaceAll(name, "-", "_") + "_init"
	status, err := module.ExportedFunction(initName).Call(in.ctx, uint64(e.layout.ContextPtr), uint64(e.layout.RuntimePtr))
	check(err)
	if status[0] != 0 {
		fail(fmt.Errorf("%s has failed", initName))
	}
	e.placed = append(e.placed, placed)
	e.extensionsEnd = max(e.extensionsEnd, int(memoryBase+size))
	e.layout.Extensions = append(e.layout.Extensions, Extension{name, memoryBase, tableBase, initName})
	return placed.TableEnd
}

// startRuntime runs the library in the cells' realm, and the kernel in one of its own.
func (e *Engine) startRuntime(in *instance, kernel, library []byte) {
	run := func(bytecode []byte) value {
		at := in.alloc(bytecode)
		result := must(in, value(in.call("qjs_eval_bytecode", at, uint32(len(bytecode)))))
		clear(in.read(at, uint32(len(bytecode))))
		in.call("wasm_free", at)
		return result
	}
	installLibrary := run(library)

	in.call("qjs_set_runtime_and_context", e.layout.RuntimePtr, in.call("JS_NewContext", e.layout.RuntimePtr))
	start := run(kernel)
	host := value(in.call("qjs_new_object"))
	for _, name := range slices.Sorted(maps.Keys(hostFunctions)) {
		at := in.allocString(name)
		function := in.call("qjs_new_host_function", at, uint32(len(name)), 0)
		in.call("qjs_set_prop_string", uint32(host), at, function)
		in.free(value(function))
		in.call("wasm_free", at)
	}
	in.call("qjs_set_runtime_and_context", e.layout.RuntimePtr, e.layout.ContextPtr)

	lexicals := must(in, value(in.call("qjs_get_global_lexical_object")))
	in.call("qjs_set_checkpoint_helper", uint32(must(in, in.invoke(start, host, lexicals, installLibrary))))
}

func must(in *instance, result value) value {
	if in.isException(result) {
		failWithException(in)
	}
	return result
}

func failWithException(in *instance) {
	thrown := value(in.call("qjs_get_exception"))
	fail(fmt.Errorf("%s\n%s", in.text(thrown), in.text(in.property(thrown, "stack"))))
}
