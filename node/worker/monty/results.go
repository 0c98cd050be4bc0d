package monty

import (
	"errors"
	"fmt"
	"strings"

	"skerry.dev/skerry/proto/isolatepb"
	"skerry.dev/skerry/proto/montypb"
)

const (
	textFormat = "text/plain"
	jsonFormat = "application/json"
	// maxResultBytes is as in a Linux sandbox.
	maxResultBytes = 32 << 20
)

// emitValue takes what a cell's code has given, which for a result is its repr and its value.
func (t *turn) emitValue(given object) error {
	pair := given.items()
	if !t.state.Cell.HasValue || len(pair) != 2 {
		return nil
	}
	text, value := pair[0].GetStr(), pair[1]
	formats := map[string]string{textFormat: text}
	switch value.GetKind().(type) {
	case *montypb.Value_List, *montypb.Value_Dict_:
		if encoded, err := value.json(maxResultBytes - len(text)); err == nil {
			formats[jsonFormat] = string(encoded)
		}
	case *montypb.Value_Instance:
		if err := t.importHelpers(); err != nil {
			return err
		}
		own, err := t.evaluate(&montypb.Feed{Code: "_skerry.formats(_)"})
		if err != nil {
			return err
		}
		formats = formatsOf(own)
	}
	return t.emitResult(formats, true)
}

// formatsOf reads what the helper `formats` returns. It leaves out what is of the wrong type.
func formatsOf(dict object) map[string]string {
	formats := map[string]string{}
	for key, value := range dict.pairs() {
		_, isText := value.GetKind().(*montypb.Value_Str)
		if key.GetStr() == jsonFormat && value.GetNone() == nil {
			if encoded, err := value.json(maxResultBytes); err == nil {
				formats[jsonFormat] = string(encoded)
			}
		} else if isText {
			formats[key.GetStr()] = value.GetStr()
		}
	}
	return formats
}

func (t *turn) emitResult(formats map[string]string, isMain bool) error {
	// E2B's clients expect a string's text without its quotes.
	if text := formats[textFormat]; len(text) >= 2 && strings.Contains(`'"`, text[:1]) && text[0] == text[len(text)-1] {
		formats[textFormat] = text[1 : len(text)-1]
	}
	size := 0
	for _, format := range formats {
		size += len(format)
	}
	if size > maxResultBytes {
		return raised{&montypb.Exception{Class: "ResultTooLarge", Message: fmt.Sprintf(
			"the result takes %d bytes, and the limit is %d MiB; write it to a file and download that",
			size, maxResultBytes>>20)}}
	}
	result := &isolatepb.Result{Formats: formats, IsMain: isMain}
	return t.output.emit(&isolatepb.Effect{Kind: &isolatepb.Effect_Result{Result: result}})
}

// display answers the helper of that name.
func (t *turn) display(dict object, r *reply) (*montypb.Outcome, error) {
	err := t.emitResult(formatsOf(dict), false)
	var failure raised
	if errors.As(err, &failure) {
		return raises("ValueError", failure.exception.Message), nil
	}
	return returns(r.none()), err
}
