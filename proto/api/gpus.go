package api

// MetadataGPUs is the key that asks for a number of whole GPUs.
const MetadataGPUs = "skerry.gpus"

// MaxGPUs is more than any one host has.
const MaxGPUs = 64

// NodeGPUs is what a node has of them.
type NodeGPUs struct {
	// Driver is the version of the host's driver.
	Driver string   `json:"driver,omitempty"`
	Models []string `json:"models,omitempty"`
	// Total counts those that the operator has given the node, and Usable those that are in service.
	Total  uint32 `json:"total"`
	Usable uint32 `json:"usable"`
	Free   uint32 `json:"free"`
	// Problem says why some or all of them are out of service.
	Problem string `json:"problem,omitempty"`
}
