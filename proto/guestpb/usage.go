package guestpb

const (
	// UsagePath gives a Usage, as JSON. Only the node reaches it.
	UsagePath = "/skerry/usage"

	// ProgramHeader, on the answer to a Start, names what the command runs. It does not
	// pass the node.
	ProgramHeader = "Skerry-Program"
)

// Usage is what the host cannot see of a guest, in bytes.
type Usage struct {
	Memory int64 `json:"memory"`
	Cache  int64 `json:"cache"`
	Disk   int64 `json:"disk"`
}
