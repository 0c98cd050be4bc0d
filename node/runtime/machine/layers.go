package machine

// A layer is a file of a snapshot that never changes, and whose name no other has. Snapshots
// and machines share layers by hard links.
const (
	// LayersDir, in a machine's directory, has links to those that it uses.
	LayersDir = "layers"

	// LayerSuffix ends a layer's name.
	LayerSuffix = ".layer"
	// While a layer is being fetched, files with these in its place say which of its blocks
	// have arrived, and which a machine waits for.
	ArrivedSuffix = ".arrived"
	WantedSuffix  = ".wanted"
)
