module skerry.dev/skerry/sdk/go

go 1.26.0

require (
	connectrpc.com/connect v1.21.1
	github.com/coder/websocket v1.8.15
	skerry.dev/skerry/proto/api v0.0.0
	skerry.dev/skerry/proto/e2b v0.0.0
)

require google.golang.org/protobuf v1.36.12 // indirect

replace (
	skerry.dev/skerry/proto/api => ../../proto/api
	skerry.dev/skerry/proto/e2b => ../../proto/e2b
)
