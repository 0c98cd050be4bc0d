package monty

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"skerry.dev/skerry/node/worker/monty/source"
	"skerry.dev/skerry/proto/api"
	"skerry.dev/skerry/proto/montypb"
)

const (
	// maxSleep keeps the end of a sleep within an int64.
	maxSleep = 100 * 365 * 24 * time.Hour
	// maxVariableBytes bounds state.Variables, which Monty's limit on memory does not cover.
	maxVariableBytes = 1 << 20
)

func (t *turn) systemCall(call *montypb.SystemCall, r *reply) *montypb.Outcome {
	env := t.state.Cell.Env
	switch kind := call.Kind.(type) {
	case *montypb.SystemCall_GetVariable_:
		if value, found := env[kind.GetVariable.Name]; found {
			return returns(r.str(value))
		}
		r.values.Values = call.GetValues().GetValues()
		return returns(kind.GetVariable.Fallback)
	case *montypb.SystemCall_GetVariables:
		var pairs []*montypb.Pair
		for _, name := range slices.Sorted(maps.Keys(env)) {
			pairs = append(pairs, &montypb.Pair{Key: r.str(name), Value: r.str(env[name])})
		}
		return returns(r.dict(pairs))
	case *montypb.SystemCall_Entropy_:
		if kind.Entropy.Size > uint64(t.process.memoryBytes) {
			return raises(memoryError, "")
		}
		entropy := make([]byte, kind.Entropy.Size)
		rand.Read(entropy)
		return returns(r.bytes(entropy))
	case *montypb.SystemCall_Sleep_:
		t.startSleep(call.Id, kind.Sleep.Seconds)
		return t.outcomeOf(call.Id, r)
	case *montypb.SystemCall_AsyncSleep:
		t.startSleep(call.Id, kind.AsyncSleep.Seconds)
		return future(call.Id)
	case *montypb.SystemCall_Import_:
		return t.importModule(kind.Import)
	}
	return t.files().answer(call, r)
}

func (t *turn) files() files {
	return files{host: t.host, maxBytes: t.process.memoryBytes, unread: &t.state.Unread}
}

// startSleep does nothing for a sleep that an earlier turn has started.
func (t *turn) startSleep(id uint32, seconds float64) {
	if t.state.Cell.Waits[id] == nil {
		length := time.Duration(min(seconds, maxSleep.Seconds()) * float64(time.Second))
		t.state.Cell.Waits[id] = &wait{WakeAt: time.Now().Add(length).UnixNano()}
	}
}

// setVariable removes the variable if the value is None.
func (t *turn) setVariable(name string, value object, r *reply) *montypb.Outcome {
	var text *string
	if value.GetNone() == nil {
		text = new(value.GetStr())
	} else if _, isSet := t.state.Cell.Env[name]; !isSet {
		return returns(r.none())
	}
	size := len(name) + len(value.GetStr())
	for other, kept := range t.state.Variables {
		if other != name {
			size += len(other) + len(*cmp.Or(kept, new("")))
		}
	}
	if size > maxVariableBytes {
		return raises("ValueError", fmt.Sprintf("the variables that code sets may take %d MiB", maxVariableBytes>>20))
	}
	t.state.Variables[name] = text
	setVariable(t.state.Cell.Env, name, text)
	return returns(r.none())
}

// importModule finds a module that Monty does not have among the sandbox's files.
func (t *turn) importModule(in *montypb.SystemCall_Import) *montypb.Outcome {
	if in.Module == source.Helpers {
		return module(helpersFile, helpers)
	}
	files := t.files()
	for _, dir := range in.Dirs {
		base := path.Join(dir, in.Module[strings.LastIndexByte(in.Module, '.')+1:])
		for _, file := range []string{base + "/__init__.py", base + ".py"} {
			if entry, err := files.stat(file); err == nil && !entry.IsDir {
				return t.readModule(file)
			}
		}
		if entry, err := files.stat(base); err == nil && entry.IsDir {
			return module(base+"/__init__.py", "") // a namespace package
		}
	}
	return raises("ModuleNotFoundError", "No module named '"+in.Module+"'. An isolate has no packages, and only part "+
		"of the standard library; use the template "+api.TemplateInterpreter+", which has all of Python")
}

func (t *turn) readModule(file string) *montypb.Outcome {
	data, err := t.files().read(file)
	if err != nil {
		return raisesFor(err)
	}
	if !utf8.Valid(data) {
		return raises("SyntaxError", file+" is not UTF-8")
	}
	code, seeding, err := source.PrepareModule(string(data))
	if err != nil {
		return raisesFor(refusal(fmt.Errorf("%s: %w", file, err)))
	}
	t.state.Seeding = t.state.Seeding.Then(seeding)
	return module(file, code)
}

func module(file, code string) *montypb.Outcome {
	return &montypb.Outcome{Kind: &montypb.Outcome_Module_{Module: &montypb.Outcome_Module{Path: file, Code: code}}}
}
