package evaluator

import (
	"compress/flate"

	"google.golang.org/grpc"
	"google.golang.org/grpc/encoding/gzip"
)

// compressFrom is the size below which setting up a compressor costs more than a fast link takes.
const compressFrom = 32 << 10

// CompressFast trades size for speed. It sets gRPC's level for the whole process, so only a main function may call it.
func CompressFast() {
	_ = gzip.SetLevel(flate.BestSpeed) // the level is valid
}

// compression also sets that of the reply, since a server answers in kind.
func (c Client) compression(call Call) []grpc.CallOption {
	if !c.Compress || len(call.Stdin)+len(call.Files) < compressFrom {
		return nil
	}
	return []grpc.CallOption{grpc.UseCompressor(gzip.Name)}
}
