package ledger

import (
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"

	_ "skerry.dev/skerry/proto/backuppb"
	_ "skerry.dev/skerry/proto/buildpb"
	_ "skerry.dev/skerry/proto/e2b/filesystempb"
	_ "skerry.dev/skerry/proto/e2b/processpb"
	_ "skerry.dev/skerry/proto/guestpb"
	_ "skerry.dev/skerry/proto/isolatefilespb"
	_ "skerry.dev/skerry/proto/isolatepb"
	_ "skerry.dev/skerry/proto/isolatestatepb"
	_ "skerry.dev/skerry/proto/statepb"
	_ "skerry.dev/skerry/proto/storepb"
	_ "skerry.dev/skerry/proto/timelinepb"
)

const ledgerFile = "testdata/fields.txt"

var add = flag.Bool("add", false, "add what is new to "+ledgerFile)

// entries go from a place, such as a message and a number, to what is there.
type entries map[string]string

func (e entries) addMessages(messages protoreflect.MessageDescriptors) {
	for i := range messages.Len() {
		m := messages.Get(i)
		if m.IsMapEntry() {
			continue
		}
		for j := range m.Fields().Len() {
			field := m.Fields().Get(j)
			e[fmt.Sprintf("%s %d", m.FullName(), field.Number())] = fmt.Sprint(field.Name(), " ", describe(field))
		}
		e.addEnums(m.Enums())
		e.addMessages(m.Messages())
	}
}

func describe(field protoreflect.FieldDescriptor) string {
	kind := field.Kind().String()
	switch {
	case field.IsMap():
		return fmt.Sprintf("map<%s,%s>", describe(field.MapKey()), describe(field.MapValue()))
	case field.Message() != nil:
		kind = string(field.Message().FullName())
	case field.Enum() != nil:
		kind = string(field.Enum().FullName())
	}
	if field.IsList() {
		return "repeated " + kind
	}
	if oneof := field.ContainingOneof(); oneof != nil {
		return fmt.Sprintf("%s in %s", kind, oneof.Name())
	}
	return kind
}

func (e entries) addEnums(enums protoreflect.EnumDescriptors) {
	for i := range enums.Len() {
		for j := range enums.Get(i).Values().Len() {
			value := enums.Get(i).Values().Get(j)
			e[fmt.Sprintf("%s %d", enums.Get(i).FullName(), value.Number())] = string(value.Name())
		}
	}
}

func (e entries) addServices(services protoreflect.ServiceDescriptors) {
	for i := range services.Len() {
		for j := range services.Get(i).Methods().Len() {
			m := services.Get(i).Methods().Get(j)
			stream := map[bool]string{true: "stream "}
			e[string(m.FullName())] = fmt.Sprintf("%s%s to %s%s",
				stream[m.IsStreamingClient()], m.Input().FullName(), stream[m.IsStreamingServer()], m.Output().FullName())
		}
	}
}

func current(t *testing.T) entries {
	all := entries{}
	err := fs.WalkDir(os.DirFS(".."), ".", func(path string, _ fs.DirEntry, err error) error {
		if err != nil || !strings.HasSuffix(path, ".proto") {
			return err
		}
		if strings.HasPrefix(path, "montypb/") {
			return nil // both its ends are in one image, and it is never stored
		}
		file, err := protoregistry.GlobalFiles.FindFileByPath(path)
		if err != nil {
			return fmt.Errorf("import the package of %s in this test: %w", path, err)
		}
		all.addMessages(file.Messages())
		all.addEnums(file.Enums())
		all.addServices(file.Services())
		return nil
	})
	if err != nil {
		t.Fatal(err)
	}
	return all
}

// A field that is no longer of use stays, marked as deprecated: logs and snapshots still
// have it, and one that is not known is taken for a later release's.
func TestNothingIsChangedOrReused(t *testing.T) {
	text, err := os.ReadFile(ledgerFile)
	if err != nil {
		t.Fatal(err)
	}
	now, lines := current(t), slices.Collect(strings.Lines(string(text)))
	for _, line := range lines {
		place, was, _ := strings.Cut(strings.TrimSpace(line), ": ")
		if now[place] != was {
			t.Errorf("%s was %q and is %q; stored data and other releases rely on it, so put it back and add a new one",
				place, was, now[place])
		}
		delete(now, place)
	}
	switch {
	case len(now) == 0:
	case !*add:
		t.Errorf("%.1000s are new; enter them with `go test ./proto/ledger -add`", fmt.Sprint(slices.Sorted(maps.Keys(now))))
	case !t.Failed():
		for place, is := range now {
			lines = append(lines, place+": "+is+"\n")
		}
		slices.Sort(lines)
		if err := os.WriteFile(ledgerFile, []byte(strings.Join(lines, "")), 0o644); err != nil {
			t.Fatal(err)
		}
	}
}
