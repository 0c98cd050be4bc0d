package quickjs

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"strings"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	"github.com/tetratelabs/wazero/experimental"

	"skerry.dev/skerry/node/worker/quickjs/dylink"
	"skerry.dev/skerry/proto/isolatepb"
)

// maxDepth bounds how many calls of the host may be under way at once. Loading a module takes up to four.
const maxDepth = 8

var (
	errOutOfMemory = errors.New("out of memory")
	errBadPointer  = errors.New("a pointer is outside the memory")
	errTooDeep     = errors.New("calls to the host are nested too deeply")
)

// A trap leaves an instance in no state to go on. Any of the dozens of calls in a turn can end in one, so it
// travels as a panic, up to catch. wazero passes one on from a host function as an error.
type trap struct{ error }

func (t trap) Unwrap() error { return t.error }

func fail(err error) { panic(trap{err}) }

func check(err error) {
	if err != nil {
		fail(err)
	}
}

// catch returns the error of a trap in f.
func catch(f func()) (err error) {
	defer func() {
		switch recovered := recover().(type) {
		case nil:
		case trap:
			err = recovered.error
		default:
			panic(recovered)
		}
	}()
	f()
	return nil
}

// A value is the address of a JavaScript value that the host holds. Its owner has to free it.
type value uint32

type instanceKey struct{}

// An instance is QuickJS with its extensions. Its methods, but for link and close, fail by a trap.
type instance struct {
	ctx     context.Context // leads host functions back to this
	main    api.Module
	linked  []api.Module
	memory  *memory
	turn    *turn // nil between turns
	depth   int   // of calls to the host
	callers [maxDepth + 1]caller
	// repeatable makes the clock and all random bytes zero.
	repeatable bool
}

// A caller has the exports for one depth, since a function of wazero's cannot be called while it runs.
type caller struct {
	functions map[string]api.Function
	stack     [8]uint64
}

func newInstance(runtime wazero.Runtime, main wazero.CompiledModule, m *memory) (*instance, error) {
	in := &instance{memory: m}
	in.ctx = context.WithValue(context.Background(), instanceKey{}, in)
	config := wazero.NewModuleConfig().WithName("").WithStartFunctions()
	var err error
	in.main, err = runtime.InstantiateModule(experimental.WithMemoryAllocator(in.ctx, m), main, config)
	return in, err
}

// link adds an extension, and returns its module.
func (in *instance) link(placed *dylink.Placed) (api.Module, error) {
	modules, err := placed.Instantiate(in.ctx, in.main)
	in.linked = append(in.linked, modules...)
	if err != nil {
		return nil, err
	}
	return modules[0], nil
}

func (in *instance) close() {
	for _, module := range in.linked {
		_ = module.Close(in.ctx)
	}
	_ = in.main.Close(in.ctx)
}

// call calls an export whose arguments and result have 32 bits.
func (in *instance) call(name string, arguments ...uint32) uint32 {
	stack := &in.callers[in.depth].stack
	for i, argument := range arguments {
		stack[i] = uint64(argument)
	}
	return uint32(in.callWithStack(name))
}

// call64 calls any export.
func (in *instance) call64(name string, arguments ...uint64) uint64 {
	copy(in.callers[in.depth].stack[:], arguments)
	return in.callWithStack(name)
}

func (in *instance) callWithStack(name string) uint64 {
	c := &in.callers[in.depth]
	function := c.functions[name]
	if function == nil {
		if c.functions == nil {
			c.functions = map[string]api.Function{}
		}
		function = in.main.ExportedFunction(name)
		c.functions[name] = function
	}
	check(function.CallWithStack(in.ctx, c.stack[:]))
	return c.stack[0]
}

// read returns a part of the memory, which is valid until the next call.
func (in *instance) read(at, size uint32) []byte {
	end := uint64(at) + uint64(size)
	if end > uint64(len(in.memory.bytes)) {
		fail(errBadPointer)
	}
	return in.memory.bytes[at:end]
}

// readMessage is read for what is about to be copied.
func (in *instance) readMessage(at, size uint32) []byte {
	if size > isolatepb.MaxMessageBytes {
		fail(fmt.Errorf("the runtime has passed %d bytes at once", size))
	}
	return in.read(at, size)
}

func (in *instance) readUint32(at uint32) uint32 { return binary.LittleEndian.Uint32(in.read(at, 4)) }

// reserve returns the address of some new bytes, which wasm_free frees.
func (in *instance) reserve(size int) uint32 {
	at := in.call("wasm_malloc", uint32(size)+1)
	if at == 0 {
		fail(errOutOfMemory)
	}
	in.read(at, uint32(size)+1)[size] = 0 // where C expects one
	return at
}

func (in *instance) alloc(data []byte) uint32 {
	at := in.reserve(len(data))
	copy(in.read(at, uint32(len(data))), data)
	return at
}

func (in *instance) allocString(text string) uint32 {
	at := in.reserve(len(text))
	copy(in.read(at, uint32(len(text))), text)
	return at
}

// hold checks the result of an export that gives a value.
func (in *instance) hold(name string, arguments ...uint32) value {
	v := in.call(name, arguments...)
	if v == 0 {
		fail(errOutOfMemory)
	}
	return value(v)
}

func (in *instance) free(v value) { in.call("qjs_free_value", uint32(v)) }

// isException reports whether v only says that something was thrown. Any new value may be such.
func (in *instance) isException(v value) bool { return in.call("qjs_is_exception", uint32(v)) != 0 }

func (in *instance) undefined() value { return in.hold("qjs_get_undefined") }

func (in *instance) newNumber(n float64) value {
	v := in.call64("qjs_new_number", api.EncodeF64(n))
	if uint32(v) == 0 {
		fail(errOutOfMemory)
	}
	return value(v)
}

func (in *instance) newString(text string) value {
	at := in.allocString(text)
	v := in.hold("qjs_new_string", at, uint32(len(text)))
	in.call("wasm_free", at)
	return v
}

// newStringAt takes a C string that is in the memory.
func (in *instance) newStringAt(at uint32) value {
	return in.hold("qjs_new_string", at, in.call("strlen", at))
}

func (in *instance) newBytes(data []byte) value {
	at := in.alloc(data)
	v := in.hold("qjs_new_uint8_array", at, uint32(len(data)))
	in.call("wasm_free", at)
	return v
}

func (in *instance) number(v value) float64 {
	return api.DecodeF64(in.call64("qjs_get_float64", uint64(v)))
}

// cString returns v as a C string in the memory, which qjs_free_cstring frees.
func (in *instance) cString(v value) (at, size uint32) {
	out := in.reserve(4)
	at = in.call("qjs_get_string_len", uint32(v), out)
	if at == 0 {
		fail(errOutOfMemory)
	}
	size = in.readUint32(out)
	in.call("wasm_free", out)
	return at, size
}

// text returns v as UTF-8. Half of a surrogate pair becomes U+FFFD.
func (in *instance) text(v value) string {
	at, size := in.cString(v)
	text := strings.ToValidUTF8(string(in.readMessage(at, size)), "\uFFFD")
	in.call("qjs_free_cstring", at)
	return text
}

// bytes returns a copy of a typed array's bytes, or nil for any other value.
func (in *instance) bytes(v value) []byte {
	out := in.reserve(8) // for the size, and a status
	at := in.call("qjs_get_bytes", uint32(v), out, out+4)
	var data []byte
	if in.readUint32(out+4) == 0 {
		data = append(data, in.readMessage(at, in.readUint32(out))...)
	}
	in.call("wasm_free", out)
	return data
}

func (in *instance) property(object value, name string) value {
	at := in.allocString(name)
	v := in.hold("qjs_get_prop_string", uint32(object), at)
	in.call("wasm_free", at)
	return v
}

// invoke calls a function, and frees it and its arguments.
func (in *instance) invoke(function value, arguments ...value) value {
	var result value
	list := in.reserve(4 * len(arguments))
	for i, argument := range arguments {
		binary.LittleEndian.PutUint32(in.read(list+4*uint32(i), 4), uint32(argument))
		if in.isException(argument) {
			result = in.hold("qjs_dup_value", uint32(argument))
		}
	}
	if result == 0 {
		result = in.hold("qjs_call", uint32(function), uint32(function), uint32(len(arguments)), list)
	}
	in.call("wasm_free", list)
	in.free(function)
	for _, argument := range arguments {
		in.free(argument)
	}
	return result
}

// callRuntime calls a method of the ABI's Runtime, and frees its arguments.
func (in *instance) callRuntime(method string, arguments ...value) value {
	runtime := in.hold("qjs_get_checkpoint_helper")
	function := in.property(runtime, method)
	in.free(runtime)
	return in.invoke(function, arguments...)
}
