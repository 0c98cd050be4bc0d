module skerry.dev/skerry/proto/api

go 1.26.0

require (
	google.golang.org/protobuf v1.36.12
	skerry.dev/skerry/proto/e2b v0.0.0
)

require connectrpc.com/connect v1.21.1 // indirect

replace skerry.dev/skerry/proto/e2b => ../e2b
