// Package sim runs a whole deployment in one process, on virtual time, under seeded faults.
//
// The gateways, the schedulers with their Raft groups, and the federation are the real code.
// Nodes, stores, disks and the network are models. Clients use the HTTP API, and check each
// answer against what they have been promised; the models check what no client can see.
// docs/simulation.md says how to run it.
//
// Each [Promise] says how it is checked. These promises are left to the end-to-end tests,
// since they rest on the real node, its runtime or its store:
//
//   - The kernel and the runtime stop a copy that has no lease. A model node only obeys its lease.
//   - A snapshot stays restorable across upgrades, and from the store and a backup alone.
//   - Output and files arrive byte for byte.
//   - A copy has fresh randomness and the right time.
//   - An unmodified SDK shows a rewind. Here a client reads the header.
//   - A restart leaks no process, mount or network device.
package sim
