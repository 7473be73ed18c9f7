package atomicwrite

import "io/fs"

func ownerOf(fs.FileInfo) owner { return noOwner }
