package evaluator

import (
	"compress/flate"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding/gzip"
)

// compressFrom is the smallest input that is compressed. Below it, setting up gzip takes longer than sending the data.
const compressFrom = 32 << 10

// CompressFast selects gzip's fastest level for gRPC. That affects the whole process, so only a main function may call it.
func CompressFast() {
	_ = gzip.SetLevel(flate.BestSpeed) // The level is valid.
}

// compression returns the option that compresses a large call. The server then compresses its reply too.
func (c Client) compression(call Call) []grpc.CallOption {
	if !c.Compress || len(call.Stdin)+len(call.Files) < compressFrom {
		return nil
	}
	return []grpc.CallOption{grpc.UseCompressor(gzip.Name)}
}
