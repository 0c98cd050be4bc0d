// Package scheduler keeps one region's record of sandboxes. Its leader places them on nodes,
// expires them, keeps the durable ones alive, and repairs the record after a crash.
//
// This package only wires a process together, and keeps it a member of its region. The work is
// done by the packages below, each of which imports only those listed before it:
//
//	eventlog    sandboxes' lifecycle events, as a part of the record
//	state       the record, which Raft replicates, and a sandbox's state machine
//	placement   choosing a node from the nodes' reports
//	labels      copies of records, for the store and the nodes to keep
//	homes       choosing a node for each volume
//	term        one period of leadership: commits, locks and workers
//	nodes       sending commands to nodes
//	peers       calling other regions, and choosing among them
//	leases      the region's lease, and those that it grants nodes
//	storage     the store: pins, garbage, images and labels
//	egress      giving copies their network
//	volumes     making, moving and erasing volumes
//	builds      running the builds of templates
//	copies      starting, saving and replacing a sandbox's copy
//	expiry      timeouts
//	durable     ownership, checkpoints, replicas, failover and moves
//	timelines   the records of timelines: their sizes, their thinning and their retention
//	lifecycle   create, fork, pause, resume, rewind, snapshot and kill
//	listing     get, list and search
//	webhooks    delivering lifecycle events
//	nodesync    keeping the nodes and the record in agreement
//	drain       emptying a node or the region
//	quarantine  mending a record that has gone back in time
//	status      what operators are told
//	leader      putting all these together for a term
//	rpc         the calls, and who may make them
package scheduler
