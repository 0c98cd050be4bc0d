package monty

import (
	"bytes"
	"encoding/json"
	"errors"
	"math/big"
	"strconv"
	"strings"

	"skerry.dev/skerry/proto/montypb"
)

// A reply collects the objects of a message to Monty. Each method adds one, and returns its index.
type reply struct{ values montypb.Values }

func (r *reply) add(v *montypb.Value) uint32 {
	r.values.Values = append(r.values.Values, v)
	return uint32(len(r.values.Values) - 1)
}

func (r *reply) none() uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_None{None: &montypb.Empty{}}})
}

func (r *reply) bool(b bool) uint32 { return r.add(&montypb.Value{Kind: &montypb.Value_Bool{Bool: b}}) }

func (r *reply) int(n int) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_Int{Int: int64(n)}})
}

func (r *reply) float(x float64) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_Float{Float: x}})
}

func (r *reply) str(s string) uint32 { return r.add(&montypb.Value{Kind: &montypb.Value_Str{Str: s}}) }

func (r *reply) bytes(b []byte) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_Bytes{Bytes: b}})
}

func (r *reply) path(p string) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_Path{Path: p}})
}

func (r *reply) list(items []uint32) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_List{List: &montypb.Value_Items{Items: items}}})
}

func (r *reply) tuple(items ...uint32) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_Tuple{Tuple: &montypb.Value_Items{Items: items}}})
}

func (r *reply) dict(pairs []*montypb.Pair) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_Dict_{Dict: &montypb.Value_Dict{Pairs: pairs}}})
}

func (r *reply) function(name string) uint32 {
	return r.add(&montypb.Value{Kind: &montypb.Value_Function_{Function: &montypb.Value_Function{Name: name}}})
}

func (r *reply) file(opened *montypb.SystemCall_OpenFile) uint32 {
	file := &montypb.Value_File{Path: opened.Path, Mode: opened.Mode}
	return r.add(&montypb.Value{Kind: &montypb.Value_File_{File: file}})
}

// json adds what Python's json.loads would give: keys keep their order, and integers all their digits.
func (r *reply) json(text []byte) (uint32, error) {
	if !json.Valid(text) { // which also bounds the depth
		return 0, errors.New("it is malformed, or nests too deeply")
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return r.nextJSON(decoder), nil
}

// nextJSON needs valid JSON, and so meets no error.
func (r *reply) nextJSON(decoder *json.Decoder) uint32 {
	token, _ := decoder.Token()
	switch token := token.(type) {
	case bool:
		return r.bool(token)
	case string:
		return r.str(token)
	case json.Number:
		return r.number(string(token))
	case json.Delim:
		var items []uint32
		for decoder.More() {
			items = append(items, r.nextJSON(decoder))
		}
		_, _ = decoder.Token() // the closing bracket
		if token == '[' {
			return r.list(items)
		}
		var pairs []*montypb.Pair
		for i := 0; i < len(items); i += 2 {
			pairs = append(pairs, &montypb.Pair{Key: items[i], Value: items[i+1]})
		}
		return r.dict(pairs)
	}
	return r.none()
}

// maxDigits is CPython's limit for an integer as text, which takes quadratic time to read.
const maxDigits = 4300

func (r *reply) number(text string) uint32 {
	if strings.ContainsAny(text, ".eE") || len(text) > maxDigits {
		x, _ := strconv.ParseFloat(text, 64) // one that is too large is infinite, as in Python
		return r.float(x)
	}
	if n, err := strconv.Atoi(text); err == nil {
		return r.int(n)
	}
	n, _ := new(big.Int).SetString(text, 10)
	large := &montypb.Value_BigInt{IsNegative: n.Sign() < 0, Digits: n.Bytes()}
	return r.add(&montypb.Value{Kind: &montypb.Value_BigInt_{BigInt: large}})
}

// toCall makes the reply the answer to a call.
func (r *reply) toCall(id uint32, outcome *montypb.Outcome) *montypb.Request {
	answer := &montypb.CallAnswer{Id: id, Outcome: outcome, Values: &r.values}
	return &montypb.Request{Kind: &montypb.Request_CallAnswer{CallAnswer: answer}}
}

// toFeed makes the reply a feed of code that has one of the objects as _skerry_value.
func (r *reply) toFeed(code string, value uint32) *montypb.Feed {
	globals := []*montypb.Feed_Global{{Name: "_skerry_value", Value: value}}
	return &montypb.Feed{Code: code, Globals: globals, Values: &r.values}
}

func returns(value uint32) *montypb.Outcome {
	return &montypb.Outcome{Kind: &montypb.Outcome_Value{Value: value}}
}

func raises(class, message string) *montypb.Outcome {
	exception := &montypb.Exception{Class: class, Message: message}
	return &montypb.Outcome{Kind: &montypb.Outcome_Exception{Exception: exception}}
}

func future(id uint32) *montypb.Outcome {
	return &montypb.Outcome{Kind: &montypb.Outcome_Future{Future: id}}
}
