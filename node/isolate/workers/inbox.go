package workers

import (
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoreflect"

	"skerry.dev/skerry/proto/isolatepb"
)

const (
	// A worker's messages of over largeBytes share maxLargeBytes of the node's memory, from when they
	// are announced until they have been handled.
	largeBytes    = 2 << 20
	maxLargeBytes = 2 * isolatepb.MaxMessageBytes
	// maxValues bounds the values in a message, since two bytes can decode to a hundred.
	maxValues = 1 << 16
)

// An inbox receives the messages of one exchange with a worker, in bounded memory.
type inbox struct {
	worker *worker
	conn   *isolatepb.Conn
	held   int64 // of the worker's large messages
}

// next returns a message, once the caller is done with the last. It calls wait with what may block
// for the sake of other exchanges.
func (in *inbox) next(wait func(func())) (*isolatepb.WorkerMessage, error) {
	in.release()
	size, err := in.conn.NextSize()
	if err == nil && size > largeBytes {
		wait(func() { err = in.worker.large.Acquire(in.worker.life, int64(size)) })
		if err == nil {
			in.held = int64(size)
		}
	}
	if err != nil {
		return nil, err
	}
	data, err := in.conn.ReadMessage(size)
	if err != nil {
		return nil, err
	}
	in.worker.received.Add(1)
	message := &isolatepb.WorkerMessage{}
	if countValues(data, message.ProtoReflect().Descriptor()) > maxValues {
		return nil, invalid("a message with too many values")
	}
	if err := (proto.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, message); err != nil {
		return nil, invalid(err.Error())
	}
	return message, nil
}

func (in *inbox) release() {
	if in.held > 0 {
		in.worker.large.Release(in.held)
		in.held = 0
	}
}

// countValues stops at the first error, as decoding will.
func countValues(data []byte, of protoreflect.MessageDescriptor) (count int) {
	for len(data) > 0 && count <= maxValues {
		number, kind, tagSize := protowire.ConsumeTag(data)
		if tagSize < 0 {
			break
		}
		size := protowire.ConsumeFieldValue(number, kind, data[tagSize:])
		if size < 0 {
			break
		}
		count++
		if field := of.Fields().ByNumber(number); field != nil && kind == protowire.BytesType {
			value, _ := protowire.ConsumeBytes(data[tagSize:])
			if field.Message() != nil {
				count += countValues(value, field.Message())
			} else if field.IsPacked() {
				count += len(value)
			}
		}
		data = data[tagSize+size:]
	}
	return count
}
