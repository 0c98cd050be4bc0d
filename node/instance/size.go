package instance

import "skerry.dev/skerry/proto/directorypb"

// Shape returns the instance's limits.
func (in *Instance) Shape() *directorypb.Shape { return in.shape }

// OwnMemory is as in machine.Info.
func (in *Instance) OwnMemory() bool { return in.runtime.Info().OwnMemory }
