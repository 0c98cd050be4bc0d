package stored

import (
	"fmt"

	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"
)

// DecodeWhole is Decode, for a message that must not be acted on in part.
func DecodeWhole(data []byte, m Message, newest uint32) error {
	if err := Decode(data, m, newest); err != nil {
		return err
	}
	return CheckKnown(m)
}

// ReadWhole is Read, for such a message.
func ReadWhole(path string, m Message, newest uint32) error {
	if err := Read(path, m, newest); err != nil {
		return err
	} else if err := CheckKnown(m); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

// CheckKnown returns an ErrLater if m has, at any depth, a field or a value of an enum
// that this release does not know. Protobuf itself passes over those in silence.
func CheckKnown(m proto.Message) error {
	if what := findUnknown(m.ProtoReflect()); what != "" {
		return fmt.Errorf("it has %s, which this release does not know: %w", what, ErrLater)
	}
	return nil
}

func findUnknown(m protoreflect.Message) (what string) {
	if unknown := m.GetUnknown(); len(unknown) > 0 {
		number, _, _ := protowire.ConsumeTag(unknown)
		return fmt.Sprintf("field %d of %s", number, m.Descriptor().FullName())
	}
	m.Range(func(field protoreflect.FieldDescriptor, value protoreflect.Value) bool {
		switch {
		case field.IsMap():
			value.Map().Range(func(_ protoreflect.MapKey, item protoreflect.Value) bool {
				what = findUnknownIn(field.MapValue(), item)
				return what == ""
			})
		case field.IsList():
			for i, list := 0, value.List(); i < list.Len() && what == ""; i++ {
				what = findUnknownIn(field, list.Get(i))
			}
		default:
			what = findUnknownIn(field, value)
		}
		return what == ""
	})
	return what
}

func findUnknownIn(field protoreflect.FieldDescriptor, value protoreflect.Value) string {
	switch enum := field.Enum(); {
	case field.Message() != nil:
		return findUnknown(value.Message())
	case enum != nil && enum.Values().ByNumber(value.Enum()) == nil:
		return fmt.Sprintf("value %d of %s", value.Enum(), enum.FullName())
	}
	return ""
}
