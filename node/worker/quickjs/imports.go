package quickjs

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
)

const (
	i32 = api.ValueTypeI32
	i64 = api.ValueTypeI64

	wasiBadFile = 8
	// maxRandomBytes is the most that getRandomValues gives.
	maxRandomBytes = 64 << 10
)

// An imported is a function that quickjs.wasm or an extension imports.
type imported struct {
	name    string
	params  []api.ValueType
	returns bool
	run     func(in *instance, arguments []uint64) uint32
}

func words(count int) []api.ValueType { return slices.Repeat([]api.ValueType{i32}, count) }

func define(ctx context.Context, runtime wazero.Runtime, module string, functions []imported) error {
	builder := runtime.NewHostModuleBuilder(module)
	for _, function := range functions {
		var results []api.ValueType
		if function.returns {
			results = words(1)
		}
		builder.NewFunctionBuilder().WithGoFunction(api.GoFunc(function.call), function.params, results).Export(function.name)
	}
	_, err := builder.Instantiate(ctx)
	return err
}

func (f imported) call(ctx context.Context, stack []uint64) {
	in := ctx.Value(instanceKey{}).(*instance)
	if in.depth == maxDepth {
		fail(errTooDeep)
	}
	in.depth++
	if in.turn != nil {
		in.turn.spend(1)
	}
	result := f.run(in, stack)
	in.depth--
	if f.returns {
		stack[0] = uint64(result)
	}
}

func defineEnv(ctx context.Context, runtime wazero.Runtime) error {
	return define(ctx, runtime, "env", []imported{
		{"host_get_timezone_offset", words(2), true, func(*instance, []uint64) uint32 { return 0 }},
		{"host_interrupt", nil, true, onPoll},
		{"host_promise_rejection", words(3), false, onRejection},
		{"host_module_normalize", words(2), true, onResolve},
		{"host_module_load", words(2), true, onLoad},
		{"host_call", words(5), true, onHostCall},
	})
}

func defineWASI(ctx context.Context, runtime wazero.Runtime) error {
	noFiles := func(*instance, []uint64) uint32 { return wasiBadFile }
	return define(ctx, runtime, "wasi_snapshot_preview1", []imported{
		{"clock_time_get", []api.ValueType{i32, i64, i32}, true, onClock},
		{"random_get", words(2), true, onRandom},
		{"fd_close", words(1), true, noFiles},
		{"fd_fdstat_get", words(2), true, noFiles},
		{"fd_seek", []api.ValueType{i32, i64, i32, i32}, true, noFiles},
		{"fd_write", words(4), true, noFiles},
	})
}

func onClock(in *instance, arguments []uint64) uint32 {
	var now int64
	if !in.repeatable {
		now = time.Now().UnixNano()
	}
	binary.LittleEndian.PutUint64(in.read(uint32(arguments[2]), 8), uint64(now))
	return 0
}

func onRandom(in *instance, arguments []uint64) uint32 {
	out := in.read(uint32(arguments[0]), uint32(arguments[1]))
	if len(out) > maxRandomBytes {
		fail(errors.New("the engine has asked for too many random bytes"))
	}
	in.randomize(out)
	return 0
}

func (in *instance) randomize(out []byte) {
	if in.repeatable {
		clear(out)
	} else {
		rand.Read(out)
	}
}

func onPoll(in *instance, _ []uint64) uint32 {
	if in.turn != nil && in.turn.poll() {
		return 1
	}
	return 0
}

func onRejection(in *instance, arguments []uint64) uint32 {
	promise, reason := value(arguments[0]), value(arguments[1])
	if promise == 0 || reason == 0 {
		fail(errOutOfMemory)
	}
	if in.turn == nil || in.turn.isUnwinding() {
		in.free(promise)
		in.free(reason)
		return 0
	}
	// QuickJS has no way to hear of a failure here, as at the stack's end. The rejection then goes unreported.
	result := in.callRuntime("rejection", promise, reason, in.newNumber(float64(uint32(arguments[2]))))
	if in.isException(result) {
		in.free(in.hold("qjs_get_exception"))
	}
	in.free(result)
	return 0
}

func onResolve(in *instance, arguments []uint64) uint32 {
	base, specifier := in.newStringAt(uint32(arguments[0])), in.newStringAt(uint32(arguments[1]))
	at, _ := giveString(in, in.callRuntime("resolve", base, specifier))
	return at
}

func onLoad(in *instance, arguments []uint64) uint32 {
	at, size := giveString(in, in.callRuntime("load", in.newStringAt(uint32(arguments[0]))))
	binary.LittleEndian.PutUint32(in.read(uint32(arguments[1]), 4), size)
	return at
}

// giveString turns a result into a C string that QuickJS will free. It returns zero if something was thrown.
func giveString(in *instance, result value) (at, size uint32) {
	if !in.isException(result) {
		var borrowed uint32
		borrowed, size = in.cString(result)
		at = in.reserve(int(size))
		copy(in.read(at, size), in.read(borrowed, size))
		in.call("qjs_free_cstring", borrowed)
	}
	in.free(result)
	return at, size
}

// onHostCall returns zero if something was thrown.
func onHostCall(in *instance, arguments []uint64) uint32 {
	name := in.read(uint32(arguments[0]), min(uint32(arguments[1]), 64))
	function := hostFunctions[string(name)]
	if function == nil || in.turn == nil {
		fail(errors.New("the runtime has called a function that its host does not have"))
	}
	// The next poll may be thousands of slow calls away.
	if in.turn.hasToStop() {
		return uint32(throwInterrupt(in))
	}
	return uint32(function(in.turn, hostCall{in: in, count: uint32(arguments[3]), list: uint32(arguments[4])}))
}

// throwInterrupt throws what no cell can catch, and returns what a host function then has to.
func throwInterrupt(in *instance) value {
	thrown := in.hold("qjs_new_error")
	raw := binary.LittleEndian.Uint64(in.read(uint32(thrown), 8))
	in.call64("JS_SetUncatchableError", uint64(in.call("qjs_get_context_ptr")), raw)
	in.free(in.hold("qjs_throw", uint32(thrown)))
	in.free(thrown)
	return 0
}
