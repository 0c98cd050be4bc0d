package jupyter

import (
	"bytes"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"slices"
	"time"
)

const delimiter = "<IDS|MSG>"

type header struct {
	ID       string `json:"msg_id"`
	Type     string `json:"msg_type"`
	Session  string `json:"session"`
	Username string `json:"username"`
	Date     string `json:"date"`
	Version  string `json:"version"`
}

// A Message is one from a kernel. Which fields it has depends on its type.
type Message struct {
	Type     string `json:"-"`
	TooLarge bool   `json:"-"` // its content was skipped

	State string                     `json:"execution_state"` // status
	Name  string                     `json:"name"`            // stream
	Text  string                     `json:"text"`
	Data  map[string]json.RawMessage `json:"data"` // execute_result, display_data

	Status     string   `json:"status"` // execute_reply
	ErrorName  string   `json:"ename"`  // that, and error
	ErrorValue string   `json:"evalue"`
	Traceback  []string `json:"traceback"`
	Payload    []struct {
		Source string                     `json:"source"`
		Data   map[string]json.RawMessage `json:"data"`
	} `json:"payload"`

	header json.RawMessage
	parent string // the ID of the request that it answers
}

func (c *Client) sign(parts [][]byte) []byte {
	mac := hmac.New(sha256.New, []byte(c.key))
	for _, part := range parts {
		mac.Write(part)
	}
	return hex.AppendEncode(nil, mac.Sum(nil))
}

// encode returns a message's frames. The parent is a header, or nil.
func (c *Client) encode(id, kind string, parent json.RawMessage, content map[string]any) ([][]byte, error) {
	if parent == nil {
		parent = json.RawMessage("{}")
	}
	now := time.Now().UTC().Format("2006-01-02T15:04:05.000000Z")
	var parts [][]byte
	for _, value := range []any{header{id, kind, c.session, "user", now, "5.3"}, parent, struct{}{}, content} {
		part, err := json.Marshal(value)
		if err != nil {
			return nil, err
		}
		parts = append(parts, part)
	}
	return append([][]byte{[]byte(delimiter), c.sign(parts)}, parts...), nil
}

// decode returns nil for what is not a message of this kernel's. A field of an
// unexpected type is left empty, since kernels differ.
func (c *Client) decode(frames [][]byte) *Message {
	i := slices.IndexFunc(frames, func(frame []byte) bool { return string(frame) == delimiter })
	if i < 0 || len(frames) < i+6 {
		return nil
	}
	signature, parts := frames[i+1], frames[i+2:i+6]
	m := &Message{TooLarge: parts[3] == nil}
	if !m.TooLarge && !hmac.Equal(bytes.ToLower(signature), c.sign(parts)) {
		return nil
	}
	var own, parent header
	_ = json.Unmarshal(parts[0], &own)
	_ = json.Unmarshal(parts[1], &parent)
	_ = json.Unmarshal(parts[3], m)
	m.Type = own.Type
	m.header = parts[0]
	m.parent = parent.ID
	return m
}
