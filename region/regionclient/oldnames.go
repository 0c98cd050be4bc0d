package regionclient

// Patience is the old name of Timeouts.
type Patience = Timeouts

// These are the old names of ShortTimeouts and LongTimeouts.
var Hasty, Patient = ShortTimeouts, LongTimeouts
