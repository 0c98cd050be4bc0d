package cells

import (
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/node/cellapi"
	"skerry.dev/skerry/node/isolate/fetch"
	"skerry.dev/skerry/proto/isolatepb"
)

// Effect implements workers.Host.
func (t *turn) Effect(effect *isolatepb.Effect) error {
	// If it is interrupted while frozen, its client has been cut off, and its calls wait for the save.
	_ = t.kernel.service.gate.awaitThawedFor(t)
	if err := context.Cause(t.kernel.ctx); err != nil {
		return err
	}
	switch kind := effect.Kind.(type) {
	case *isolatepb.Effect_Stdout:
		t.print(cellapi.Stdout, kind.Stdout)
	case *isolatepb.Effect_Stderr:
		t.print(cellapi.Stderr, kind.Stderr)
	case *isolatepb.Effect_Result:
		t.result(kind.Result)
	case *isolatepb.Effect_Error:
		if t.inCell() && t.cell.failure == nil {
			t.cell.failure = &failure{kind.Error.GetName(), kind.Error.GetValue(), kind.Error.GetTraceback()}
		}
	case *isolatepb.Effect_CellEnd:
		t.cellEnded = true
	case *isolatepb.Effect_ToolCall, *isolatepb.Effect_Fetch:
		return t.addCall(effect)
	case *isolatepb.Effect_AbortFetch:
		t.abortFetch(kind.AbortFetch.GetId())
	}
	return nil
}

// inCell reports whether what the engine does now belongs to a cell.
func (t *turn) inCell() bool { return t.cell != nil && !t.cellEnded }

// admit counts some of a cell's output, and interrupts the cell at its limit.
func (t *turn) admit(size int) bool {
	t.cell.outputBytes += size
	if t.cell.outputBytes > maxOutputBytes {
		t.interrupt(errOutputLimit)
		return false
	}
	return true
}

func (t *turn) print(from cellapi.Descriptor, text []byte) {
	switch {
	case len(text) == 0:
	case !t.inCell():
		t.output.print(from, text)
	case t.admit(len(text)):
		t.cell.send(t.ctx, len(text), func(out *cellapi.Stream) { out.Print(from, text) })
	}
}

func (t *turn) result(result *isolatepb.Result) {
	if !t.inCell() {
		return
	}
	if proto.Size(result) > maxResultBytes {
		t.interrupt(errResultLimit)
		return
	}
	bundle := map[string]json.RawMessage{}
	for mime, text := range result.GetFormats() {
		isJSON := strings.HasSuffix(mime, "json") || strings.HasPrefix(mime, "e2b/")
		if isJSON && json.Valid([]byte(text)) {
			bundle[mime] = json.RawMessage(text)
		} else if !isJSON {
			bundle[mime], _ = json.Marshal(text) // a string always can be
		}
	}
	isRepr := t.cell.event.Language == python.name
	line, _ := cellapi.ResultLine(bundle, result.GetIsMain(), isRepr) // its parts are all JSON
	if len(line) > maxResultBytes {
		t.interrupt(errResultLimit)
	} else if t.admit(len(line)) {
		t.cell.send(t.ctx, len(line), func(out *cellapi.Stream) { out.Line(line) })
	}
}

// addCall keeps a tool call or a fetch until the turn is saved. If it were made now, a turn that failed
// later could be run again, and make it twice.
func (t *turn) addCall(effect *isolatepb.Effect) error {
	t.calls = append(t.calls, effect)
	t.callBytes += proto.Size(effect.GetToolCall()) + fetch.RequestBytes(effect.GetFetch())
	if t.kernel.calls.count()-t.outcomes+len(t.calls) > maxCalls || t.callBytes > maxCallBytes {
		return errCallLimit
	}
	return nil
}

func (t *turn) abortFetch(id uint64) {
	t.calls = slices.DeleteFunc(t.calls, func(call *isolatepb.Effect) bool {
		return call.GetFetch() != nil && call.GetFetch().Id == id
	})
	t.kernel.calls.abortFetch(id)
}

// AwaitFiles implements workers.Host.
func (t *turn) AwaitFiles(toChange bool) error {
	if toChange {
		if err := t.beginChangingFiles(); err != nil {
			return err
		}
	}
	return cmp.Or(t.kernel.service.gate.awaitThawedFor(t), context.Cause(t.kernel.ctx))
}

// File implements workers.Host.
func (t *turn) File(request *isolatepb.FileRequest) *isolatepb.FileResponse {
	return t.kernel.service.cfg.Files.Serve(request)
}

// beginChangingFiles keeps snapshots away until the turn is saved, since the files are ahead of the
// saved memory until then. It also notes that on the disk, for the next agent to tell the user.
func (t *turn) beginChangingFiles() error {
	if t.changedFile {
		return nil
	}
	k := t.kernel
	if err := k.service.gate.writers.Acquire(t.ctx, 1); err != nil {
		return err
	}
	k.service.gate.change(func() { t.changedFile = true })
	record := k.nextRecord()
	record.FilesAhead = true
	return k.commit(k.keys.putRecord(record))
}
