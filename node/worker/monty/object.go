package monty

import (
	"encoding/json"
	"errors"
	"iter"
	"math"
	"math/big"
	"strconv"
	"strings"

	"skerry.dev/skerry/proto/montypb"
)

var errTooLarge = errors.New("it is too large")

// An object is a value that Monty has sent. The zero object has no kind.
type object struct {
	*montypb.Value
	// earlier are the values that it may hold. So no object holds itself, whatever the message says.
	earlier []*montypb.Value
}

func objectAt(values *montypb.Values, i uint32) object {
	return object{earlier: values.GetValues()}.at(i)
}

func (o object) at(i uint32) object {
	if int(i) >= len(o.earlier) {
		return object{}
	}
	return object{o.earlier[i], o.earlier[:i]}
}

// items returns those of a list or any kind of tuple.
func (o object) items() (items []object) {
	for _, indexes := range [][]uint32{o.GetList().GetItems(), o.GetTuple().GetItems(), o.GetNamedTuple().GetItems()} {
		for _, i := range indexes {
			items = append(items, o.at(i))
		}
	}
	return items
}

func (o object) pairs() iter.Seq2[object, object] {
	return func(yield func(key, value object) bool) {
		for _, pair := range o.GetDict().GetPairs() {
			if !yield(o.at(pair.Key), o.at(pair.Value)) {
				return
			}
		}
	}
}

// json gives what Python's json.dumps would, or errTooLarge if that is over maxBytes.
func (o object) json(maxBytes int) ([]byte, error) {
	w := jsonWriter{maxBytes: maxBytes}
	err := w.write(o)
	return w.text, err
}

type jsonWriter struct {
	text     []byte
	maxBytes int
}

func (w *jsonWriter) write(o object) (err error) {
	switch kind := o.GetKind().(type) {
	case *montypb.Value_List, *montypb.Value_Tuple, *montypb.Value_NamedTuple_:
		err = w.writeList(o)
	case *montypb.Value_Dict_:
		err = w.writeDict(o)
	case *montypb.Value_Str:
		w.writeString(kind.Str)
	default:
		var text string
		text, err = scalarJSON(o)
		w.text = append(w.text, text...)
	}
	// A small object can have a huge text, if it holds the same objects many times.
	if err == nil && len(w.text) > w.maxBytes {
		return errTooLarge
	}
	return err
}

func (w *jsonWriter) writeString(s string) {
	encoder := json.NewEncoder(w)
	encoder.SetEscapeHTML(false)
	_ = encoder.Encode(s)           // neither a string nor Write can fail
	w.text = w.text[:len(w.text)-1] // its newline
}

func (w *jsonWriter) Write(p []byte) (int, error) {
	w.text = append(w.text, p...)
	return len(p), nil
}

func (w *jsonWriter) writeList(o object) error {
	w.text = append(w.text, '[')
	for i, item := range o.items() {
		if i > 0 {
			w.text = append(w.text, ',')
		}
		if err := w.write(item); err != nil {
			return err
		}
	}
	w.text = append(w.text, ']')
	return nil
}

func (w *jsonWriter) writeDict(o object) (err error) {
	w.text = append(w.text, '{')
	separator := ""
	for key, value := range o.pairs() {
		name := key.GetStr()
		if _, isString := key.GetKind().(*montypb.Value_Str); !isString {
			if name, err = scalarJSON(key); err != nil {
				return errors.New("it has a key that is not a str, a number, a bool or None")
			}
		}
		w.text = append(w.text, separator...)
		w.writeString(name)
		w.text = append(w.text, ':')
		if err := w.write(value); err != nil {
			return err
		}
		separator = ","
	}
	w.text = append(w.text, '}')
	return nil
}

func scalarJSON(o object) (string, error) {
	switch kind := o.GetKind().(type) {
	case *montypb.Value_None:
		return "null", nil
	case *montypb.Value_Bool:
		return strconv.FormatBool(kind.Bool), nil
	case *montypb.Value_Int:
		return strconv.FormatInt(kind.Int, 10), nil
	case *montypb.Value_BigInt_:
		if len(kind.BigInt.Digits) > maxDigits/2 {
			return "", errors.New("it has an integer of over 4,300 digits")
		}
		n := new(big.Int).SetBytes(kind.BigInt.Digits)
		if kind.BigInt.IsNegative {
			n.Neg(n)
		}
		return n.String(), nil
	case *montypb.Value_Float:
		if math.IsNaN(kind.Float) || math.IsInf(kind.Float, 0) {
			return "", errors.New("it has a float that is not finite")
		}
		text, _ := json.Marshal(kind.Float) // it is finite
		if !strings.ContainsAny(string(text), ".e") {
			text = append(text, ".0"...) // so that a client in Python gets a float
		}
		return string(text), nil
	case *montypb.Value_Set:
		return "", errors.New("it has a value of type set")
	case *montypb.Value_Bytes:
		return "", errors.New("it has a value of type bytes")
	}
	return "", errors.New("it holds itself, or a value that is not a dict, a list, a str, a number, a bool or None")
}
