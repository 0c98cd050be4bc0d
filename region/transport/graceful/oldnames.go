package graceful

import (
	"context"
	"net/http"
	"time"
)

// Door is the old name of Stopper.
type Door = Stopper

// Fit is the old name of NewStopper.
func Fit(server *http.Server) *Stopper { return NewStopper(server) }

// Shut is the old name of Shutdown.
func (s *Stopper) Shut(ctx context.Context, grace time.Duration) { s.Shutdown(ctx, grace) }
