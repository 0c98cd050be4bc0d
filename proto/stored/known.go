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
	return CheckEncoded(data, m)
}

// ReadWhole is Read, for such a message.
func ReadWhole(path string, m Message, newest uint32) error {
	if err := Read(path, m, newest); err != nil {
		return err
	}
	if err := CheckKnown(m); err != nil {
		return fmt.Errorf("reading %s: %w", path, err)
	}
	return nil
}

// CheckKnown returns an ErrLater if m has, at any depth, a field or a value of an enum
// that this release does not know. Protobuf itself passes over those in silence.
func CheckKnown(m proto.Message) error {
	if !m.ProtoReflect().IsValid() {
		return nil
	}
	// Reading the encoding takes a fraction of the time that reflection does.
	data, err := proto.Marshal(m)
	if err != nil {
		return err
	}
	return CheckEncoded(data, m)
}

// CheckEncoded is CheckKnown, for a caller that has m's valid encoding.
func CheckEncoded(data []byte, m proto.Message) error {
	if what := findUnknown(data, m.ProtoReflect().Descriptor()); what != "" {
		return fmt.Errorf("it has %s, which this release does not know: %w", what, ErrLater)
	}
	return nil
}

func findUnknown(data []byte, message protoreflect.MessageDescriptor) (what string) {
	fields := message.Fields()
	for len(data) > 0 && what == "" {
		number, kind, tagSize := protowire.ConsumeTag(data)
		field := fields.ByNumber(number)
		size := protowire.ConsumeFieldValue(number, kind, data[max(0, tagSize):])
		if field == nil || size < 0 {
			return fmt.Sprintf("field %d of %s", number, message.FullName())
		}
		value := data[tagSize : tagSize+size]
		data = data[tagSize+size:]
		if kind == protowire.BytesType {
			value, _ = protowire.ConsumeBytes(value)
		}
		if inner := field.Message(); inner != nil {
			what = findUnknown(value, inner)
		} else if enum := field.Enum(); enum != nil {
			what = findUnknownValue(value, enum)
		}
	}
	return what
}

// findUnknownValue takes one value, or a packed list of them.
func findUnknownValue(data []byte, enum protoreflect.EnumDescriptor) string {
	for len(data) > 0 {
		value, size := protowire.ConsumeVarint(data)
		if size < 0 || enum.Values().ByNumber(protoreflect.EnumNumber(value)) == nil {
			return fmt.Sprintf("value %d of %s", int32(value), enum.FullName())
		}
		data = data[size:]
	}
	return ""
}
