package bulk

import "crypto/tls"

// Listener is tls.NewListener.
var Listener = tls.NewListener
