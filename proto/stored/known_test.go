package stored

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"skerry.dev/skerry/proto/nodepb"
)

func TestWhatIsUnknownIsFoundAtAnyDepth(t *testing.T) {
	later := func(m proto.Message) {
		m.ProtoReflect().SetUnknown(protowire.AppendVarint(protowire.AppendTag(nil, 999, protowire.VarintType), 1))
	}
	for want, change := range map[string]func(*nodepb.Reply){
		"<nil>":                              func(*nodepb.Reply) {},
		"field 999 of skerry.node.v1.Reply":  func(r *nodepb.Reply) { later(r) },
		"field 999 of skerry.node.v1.Copy":   func(r *nodepb.Reply) { later(r.Copies[1]) },
		"field 999 of skerry.node.v1.Stock":  func(r *nodepb.Reply) { later(r.Report.Templates["t"]) },
		"value -7 of skerry.node.v1.Outcome": func(r *nodepb.Reply) { r.Outcome = -7 },
	} {
		reply := &nodepb.Reply{
			Outcome: nodepb.Outcome_OUTCOME_DONE, Detail: "\x7f\x7f", Copies: []*nodepb.Copy{{Epoch: 1}, {}},
			Report: &nodepb.Report{Templates: map[string]*nodepb.Stock{"t": {Warm: 1}}},
		}
		change(reply)
		if err := CheckKnown(reply); !strings.Contains(fmt.Sprint(err), want) || err != nil && !errors.Is(err, ErrLater) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}
